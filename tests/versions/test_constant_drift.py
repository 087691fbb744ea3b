from support.data import write


def test_a_constant_never_drifts_and_a_changed_one_does(mill, tmp_path):
    def ingested(count, rate):
        rows = "".join(f"{number * 7 % 10}.{number},{rate},3,{'ab'[number % 2]}\n" for number in range(count))
        return mill.ingest(write(tmp_path / "t.csv", "x,rate,depth,label\n" + rows), quality__max_drift=0.1)

    ingested(70, 0.1234567)
    assert [ingested(count, 0.1234567)["drift"] for count in (130, 310, 470)] == [[], [], []]
    assert [drift["feature"] for drift in ingested(470, 0.2234567)["drift"]] == ["rate"]
