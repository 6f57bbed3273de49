from conftest import EXAMPLES


def test_the_main_job(start):
    job = start("muster", "run", "-n", 3, "muster-check")
    assert "using gloo" in job.finish()


def test_weights_go_from_one_job_to_another(daemon, start):
    script = EXAMPLES / "weight_sync.py"
    trainer = start("muster", "run", "--job=train", "-n", 2, script, "train")
    server = start("muster", "run", "--job=serve", "-n", 2, script, "serve")
    trainer.finish()
    assert server.finish().count("version 3 has mean 3.0") == 2
