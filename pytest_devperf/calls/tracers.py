"""Coverage tools, debuggers and profilers slow all Python code, and so spoil timings."""

import sys


def active_tracer() -> str:
    """The name of the one that runs in this process, if one does."""
    hook = sys.gettrace() or sys.getprofile()
    if hook:
        module = getattr(hook, "__module__", None) or type(hook).__module__
        return str(module).partition(".")[0]
    monitoring = getattr(sys, "monitoring", None)
    if monitoring:  # from Python 3.12
        tools = (monitoring.DEBUGGER_ID, monitoring.COVERAGE_ID, monitoring.PROFILER_ID)
        return next(filter(None, map(monitoring.get_tool, tools)), "")
    return ""
