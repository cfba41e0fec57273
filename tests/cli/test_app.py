import logging

import lockframework
from lockframework import load_settings


def test_version_option_prints_version_without_configuration(run_cli):
    assert run_cli("--version") == (0, f"lockframework {lockframework.__version__}\n", "")


def test_command_prints_warnings_but_no_debug_records(locks, run_cli, caplog, monkeypatch):
    logger = logging.getLogger("lockframework")

    def log_and_load_settings(*arguments):
        logger.debug("debug record")
        logger.warning("warning record")
        return load_settings(*arguments)

    monkeypatch.setattr("lockframework.cli.options.load_settings", log_and_load_settings)
    caplog.set_level(logging.DEBUG, logger.name)
    result = run_cli("show", "a")
    assert "debug record" in caplog.text
    assert result == (0, "Lock 'a': free\n", "lockframework: warning record\n")
