"""The guard on links. Addresses are only values here: nothing is connected to."""

import pytest

from shardmill.errors import ConfigError
from shardmill.sources.fetch.links.addresses import PrivateAddress, check_address

PRIVATE = [
    *("10.1.2.3", "172.16.0.1", "192.168.1.1", "127.0.0.1", "0.0.0.0", "100.64.0.1", "224.0.0.1", "255.255.255.255"),
    *("169.254.169.254", "168.63.129.16", "::1", "::", "fe80::1%eth0", "fd00:ec2::254", "fec0::1", "ff02::1"),
    *("::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a9fe:a9fe", "2002:a00:1::", "2130706433", "0x7f.1", "010.0.0.1"),
]


@pytest.mark.parametrize("address", PRIVATE)
def test_an_address_that_is_not_public_is_refused(address):
    with pytest.raises(PrivateAddress):
        check_address(address, ["192.168.7.0/24"])


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "::ffff:93.184.215.14", "64:ff9b::5db8:d70e"])
def test_a_public_address_passes(address):
    assert check_address(address, []) is None


@pytest.mark.parametrize("address", ["10.1.2.3", "::ffff:10.1.2.3", "fd00::7"])
def test_the_setting_lets_its_own_networks_pass(address):
    assert check_address(address, ["10.0.0.0/8", "fd00::7"]) is None


def test_the_setting_takes_only_networks(mill):
    with pytest.raises(ConfigError, match="download.allow_private: should be IP addresses"):
        mill.config(download__allow_private=["intranet"])
