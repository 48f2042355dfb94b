from tests.benchmarks.__main__ import main


def test_benchmark_reports_ratio_memory_and_optimality(capsys):
    selection = ["--suites", "sweep", "--cases", "1", "--match", "^small"]
    main([*selection, "--skip", "intelex", "--rounds", "2"])
    report = capsys.readouterr().out
    assert report.count(" MB, violation ") == 2
    assert report.splitlines()[-1].split()[:3] == ["small", "fit", "libsvm"]
