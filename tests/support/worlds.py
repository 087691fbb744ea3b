"""Made-up worlds whose true labels are known. Each writes batches into a source, and can spoil them."""

import csv
import io
import shutil

import numpy as np

from support.data import FASHION, encoded, read_idx, write


def as_csv(rows, delimiter=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


class World:
    """`faults` are events that spoil one batch. `changes` are real, and last. `lapses` spoil all later ones."""

    faults = ("mislabelled", "swapped", "respelled")
    changes = ("new_class",)
    lapses = ("sloppy",)

    def __init__(self, source, seed):
        self.source, self.rng, self.lasting, self.batches = source, np.random.default_rng(seed), set(), {}

    @property
    def classes(self):
        return self.all_classes[: len(self.all_classes) - ("new_class" not in self.lasting)]

    def arrive(self, number, count, event=None):
        """Write a batch. Returns whether anything in it is wrong."""
        self.lasting |= {event} & {*self.changes, *self.lapses}
        records = self.draw(count, self.rng, number)
        wrong = {"mislabelled": 0.35, "swapped": 1}.get(event, 0.15 * ("sloppy" in self.lasting))
        for record in records:
            if self.rng.random() < wrong:
                record["label"] = self.classes[self.classes.index(record["label"]) - 1]
            if event == "respelled":
                record["label"] = record["label"].title()
        self.batches[number] = records
        self.save(number, event)
        return event in self.faults or bool(wrong)


class Tickets(World):
    """A table with a file for each batch. The temperature follows the seasons."""

    first, each = 1500, 150
    all_classes = ("no", "yes", "later")
    faults = (*World.faults, "grams", "emptied", "renamed", "cut", "unfilled")
    changes = (*World.changes, "all_in_grams", "ageing", "leak", "backups", "totals", "commas")

    def draw(self, count, rng, number):
        amount, weight = rng.lognormal(4, 0.6, count), rng.normal(70, 12, count)
        region, age, urgency = rng.choice(list("nesw"), count), rng.integers(0, 400, count), rng.normal(size=count)
        heat = rng.normal(15 + 10 * np.sin(number / 3), 3, count)
        score = 2.4 * (np.log(amount) - 4) + (weight - 70) / 6 * np.where(region == "n", -1, 1) + urgency**2 - 1
        labels = np.where(score + rng.logistic(0, 0.45, count) > 0, "yes", "no").astype(object)
        labels[(urgency > 1.3) & ("later" in self.classes)] = "later"
        names = ("amount", "weight", "region", "age_days", "urgency", "temperature", "label")
        columns = (amount.round(2), weight.round(3), region, age, urgency.round(3), heat.round(1), labels)
        return [dict(zip(names, row, strict=True)) for row in zip(*(one.tolist() for one in columns), strict=True)]

    def as_exported(self, record, ageing=0):
        grams = {"weight": round(record["weight"] * 1000)} if "all_in_grams" in self.lasting else {}
        return record | grams | {"age_days": record["age_days"] + ageing}

    def save(self, number, event):
        again = event in ("all_in_grams", "leak") or "ageing" in self.lasting
        for at in self.batches if again else [number]:
            self._save(at, number, event if at == number else None)

    def _save(self, at, today, event):
        rows = [self.as_exported(one, (today - at) * ("ageing" in self.lasting)) for one in self.batches[at]]
        for row in rows:
            if "leak" in self.lasting:
                row["resolution"] = f"{row['label']}-{int(row['amount'] * 100) % 3}"
            row["weight"] = {"grams": round(row["weight"] * 1000), "emptied": ""}.get(event, row["weight"])
            row["label"] = "no" if event == "unfilled" else row["label"]
            if event == "renamed":
                row["mass"] = row.pop("weight")
            row["label"] = row.pop("label")
        if "totals" in self.lasting:
            total = {"amount": round(sum(row["amount"] for row in rows), 2), "region": "Total"}
            rows.append(dict.fromkeys(rows[0], "") | total)
        text = as_csv(rows, ";").replace(".", ",") if "commas" in self.lasting else as_csv(rows)
        if event == "cut":
            text = text[: text.rindex("yes\n") + 2]
        write(self.source / f"{at:02}.csv", text)
        if "backups" in self.lasting:
            write(self.source / f"{at:02}.csv.part", text[: len(text) // 2])

    def withdraw(self, number):
        del self.batches[number]
        (self.source / f"{number:02}.csv").unlink()

    def write_fresh(self, folder, number):
        """At the time of a prediction, nobody knows the resolution."""
        records = self.draw(4000, np.random.default_rng(999), number)
        rows = [self.as_exported(record) | {"resolution": ""} for record in records]
        return write(folder / "fresh.csv", as_csv(rows)), [record["label"] for record in records]


class Files(World):
    """A file for each record, in class folders."""

    faults = (*World.faults, "stray")

    def save(self, number, event):
        strays = [record | {"label": "misc"} for record in self.draw(2 * (event == "stray"), self.rng, number)]
        for at, record in enumerate(self.batches[number] + strays):
            write(self.source / record["label"] / f"{number:02}-{at}.{self.extension}", record["bytes"])

    def withdraw(self, number):
        for path in self.source.glob(f"*/{number:02}-*"):
            path.unlink()
        for folder in self.source.iterdir():
            if not any(folder.iterdir()):
                shutil.rmtree(folder)


class Texts(Files):
    """Each class favours some words of a common vocabulary."""

    first, each, extension = 900, 100, "txt"
    all_classes = ("billing", "delivery", "account", "returns")

    def draw(self, count, rng, number):
        shares = 1 / np.arange(5, 405) * np.random.default_rng(0).lognormal(0, 0.75, (len(self.all_classes), 400))
        shares /= shares.sum(axis=1, keepdims=True)
        records = []
        for at in rng.integers(len(self.classes), size=count):
            words = [f"w{word}" for word in rng.choice(400, rng.integers(8, 20), p=shares[at])]
            records.append({"label": self.classes[at], "bytes": " ".join(words)})
        return records

    def write_fresh(self, folder, number):
        records = self.draw(3000, np.random.default_rng(999), number)
        return write(folder / "fresh.csv", as_csv([{"text": one["bytes"]} for one in records])), [
            one["label"] for one in records
        ]


class Photos(Files):
    """Four kinds of article from Fashion-MNIST, with its own labels as the true ones."""

    first, each, extension = 600, 45, "png"
    all_classes = ("top", "dress", "coat", "sneaker")
    _ids = (0, 3, 4, 7)

    def __init__(self, source, seed):
        super().__init__(source, seed)
        self._images, labels = read_idx(FASHION, "train")
        self._unused = [list(self.rng.permutation(np.flatnonzero(labels == at))) for at in self._ids]

    def draw(self, count, rng, number):
        picks = rng.integers(len(self.classes), size=count)
        return [{"label": self.classes[at], "bytes": encoded(self._images[self._unused[at].pop()])} for at in picks]

    def write_fresh(self, folder, number):
        images, labels = read_idx(FASHION, "t10k")
        wanted = np.isin(labels, self._ids[: len(self.classes)])
        folder.mkdir(exist_ok=True)
        np.save(folder / "fresh.npy", images[wanted])
        return folder / "fresh.npy", [self.all_classes[self._ids.index(at)] for at in labels[wanted]]
