"""A location is a path or a broker's URL, and a malformed URL is neither."""

import traceback
from pathlib import Path

import pytest

from ccrcore.durable import DurableQueue

PASSWORD = "s3cret-value"
URL = f"amqp://shop:{PASSWORD}@127.0.0.1:1/production"


@pytest.mark.parametrize(
    "location",
    [
        f" {URL}",
        f"{URL}\n",
        f'"{URL}"',
        f"'{URL}'",
        f"\ufeff{URL}",
        f"BROKER_URL={URL}",
        f'"{URL}"'.encode(),
        URL.replace("amqp", "redis"),
        URL.replace("://", ":/"),
        URL.replace("://", "//"),
        URL.replace("://", ":"),
        URL.removeprefix("amqp://"),
        Path(URL),
        Path("/srv", URL),
    ],
)
def test_a_malformed_url_is_refused_without_its_password(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="location") as caught:
        DurableQueue(location, "jobs")
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["amqp.db", "a:b.db", "user@example.db", " padded.db"])
def test_an_unusual_file_name_is_still_a_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DurableQueue(name, "jobs").close()
    assert (tmp_path / name).exists()
