from support import EXAMPLES, run_python


def test_count_primes_prints_the_known_counts():
    process = run_python(EXAMPLES / "count_primes.py", 10_000)
    assert process.stderr == ""
    assert process.stdout.splitlines() == ["1229 primes below 10000", "112 of them from 9000 on"]
