"""500 jobs on real workers whose hosts are killed, for each queue, with the default lease: about 20 minutes.

It runs under pytest, whose fixtures start the brokers. Arguments go to pytest, such as `-k rabbitmq`.
"""

import sys

import pytest

TARGET_SECONDS = 300

pytest_plugins = [f"tests.fixtures.{name}" for name in ("queue_servers", "jobs")]


@pytest.mark.parametrize("application", ["rq", "celery", "celery on rabbitmq"], indirect=True)
def test_every_job_ends_and_is_counted(application, request, capsys):
    from tests.fixtures.storm import Storm

    storm = Storm(application, seed=1, variables={})
    storm.run(500, hosts=3, kills=12, seconds=(0.2, 1.0), patience=600)
    figures = storm.check()
    with capsys.disabled():
        print(f"\n{request.node.callspec.id}:", ", ".join(f"{name} {value}" for name, value in figures.items()))
    assert figures["longest wait to run again, s"] <= TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(pytest.main([__file__, "-q", *sys.argv[1:]]))
