"""The short examples print their expected output."""

from collections import Counter, defaultdict

from support import EXAMPLES, run_python


def run_example(name, *args):
    process = run_python(EXAMPLES / f"{name}.py", *args)
    assert process.stderr == ""
    return process.stdout.splitlines()


def test_spawning_collects_a_result_of_each_kind():
    assert run_example("spawning") == ["function: 9", "generator: 16", "coroutine: 385"]


def test_a_one_shot_receiver_takes_one_item_and_a_persistent_one_the_rest():
    assert run_example("receivers") == [
        "one-shot: one",
        "left in the port: 2",
        "persistent: two",
        "persistent: three",
        "persistent: four",
    ]


def test_fifty_items_arrive_in_five_batches_of_ten():
    assert run_example("batches") == [
        f"{first} to {first + 9}: sum {sum(range(first, first + 10))}" for first in range(1, 51, 10)
    ]


def test_one_batched_query_replies_to_each_lookup_separately():
    expected = ["one query for 3 names", "apple: 3", "quince: not sold", "plum: 2"]
    assert run_example("batched_lookups") == expected


def test_philosophers_all_eat_and_hold_forks_exclusively():
    in_use, meals = set(), Counter()
    for line in run_example("philosophers"):
        name, verb, _, _, left, _, right = line.split()
        if verb == "picks":
            assert not in_use & {left, right}
            in_use |= {left, right}
            meals[name] += 1
        else:
            in_use -= {left, right}
    assert list(meals.values()) == [3] * 5
    assert not in_use


def test_racing_requests_end_in_replies_a_failure_and_a_timeout():
    assert run_example("race_requests") == [
        "replies: east, north, south",
        "failed: west is unreachable",
        "timed out",
    ]


def test_a_parent_waits_for_its_attached_child_after_its_body_returns():
    assert run_example("attached_child") == [
        "status: CREATED",
        "the parent's body returns",
        "status: WAITING_FOR_CHILDREN",
        "the child ends",
        "the parent's result",
        "status: COMPLETED",
    ]


def test_frames_are_fused_with_their_own_readings_across_gaps():
    events = defaultdict(list)
    for kind, *numbers in map(str.split, run_example("sensor_fusion")):
        events[kind].append(tuple(map(int, numbers)))
    frames = [round(1000 * number / 30) for number in range(30)]
    fused = [frame for frame in frames if frame // 100 not in (3, 6)]
    assert events["fused"] == [(frame, 5 * round(frame / 5)) for frame in fused]
    assert events["unmatched"] == [(600,), (633,), (667,)]

    shown = [frame for (frame,) in events["shown"]]
    assert shown == sorted(set(shown) & set(fused))
    assert shown[-1] == fused[-1]
    assert events["skipped"] == [(len(fused) - len(shown),)]


def test_santa_claus_batches_all_nine_reindeer_or_three_different_elves():
    lines = run_example("santa_claus")
    delivery = "delivering with " + " ".join(f"reindeer{number}" for number in range(9))
    assert lines.count(delivery) == 3
    assert lines[-1] == delivery
    groups = [line.split()[1:] for line in lines if line != delivery]
    assert groups
    for group in groups:
        assert len(group) == len(set(group)) == 3
        assert all(name.startswith("elf") for name in group)


def test_concurrent_withdrawals_cannot_overdraw_the_account():
    assert run_example("bank_account") == ["balance: 1000", "paid: 33, refused: 17", "balance: 10"]


def test_reading_a_file_selects_the_result_branch(tmp_path):
    (tmp_path / "file").write_bytes(b"12345")
    assert run_example("read_file", tmp_path / "file") == [
        "two ports: read 5 bytes",
        "port set: read 5 bytes",
    ]


def test_reading_a_missing_file_selects_the_error_branch(tmp_path):
    assert run_example("read_file", tmp_path / "missing") == [
        "two ports: failed with FileNotFoundError",
        "port set: failed with FileNotFoundError",
    ]


def test_each_order_is_shipped_once_and_the_failing_one_is_poison():
    assert run_example("order_processing") == [
        "waiting: 4",
        "shipped: Order(number=1, product='tea', count=3)",
        "shipped: Order(number=2, product='cups', count=2)",
        "shipped: Order(number=4, product='tea', count=1)",
        "poison: order-3 after 3 attempts, IntegrityError: CHECK constraint failed: in_stock",
        "stock: {'tea': 6, 'cups': 2}",
    ]


def test_exploration_finds_the_injected_race_and_its_seed_replays_it():
    found, *replays, fixed = run_example("find_a_race")
    assert found.endswith("failed with AssertionError: sold the last seat to ['ann', 'bob']")
    assert replays == ["replay: sold the last seat to ['ann', 'bob']"] * 2
    assert fixed == "with an exclusive handler, 100 schedules pass"
