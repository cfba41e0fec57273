"""The patch that shows that the chaos run depends on the continuity mechanism."""

from lockframework.durability import acceptance
from lockframework.protocol import scripts
from lockframework.util import timing


def disable_continuity():
    """Give the current process no recovery period, no proof of loss and no guarded scripts.

    The process still checks its servers, so a holder detects a loss, but only after the next grant.
    """
    timing.RECOVERY_PERIOD = 0
    acceptance.find_data_loss_rejection = lambda *args: None
    for script in vars(scripts).values():
        if isinstance(script, scripts.LockScript):
            script.guarded_variant = None
