import gc
import time


def cpu_seconds(work):
    """Of this thread, without the collector: late in a test run, one collection takes a second."""
    gc.disable()
    try:
        began = time.thread_time()
        work()
        return time.thread_time() - began
    finally:
        gc.enable()
