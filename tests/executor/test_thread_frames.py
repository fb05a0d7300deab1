"""The worker looks at what its other threads are doing, while they go on doing it."""

from support.programs import python


def test_frames_stay_whole_though_a_finalizer_hands_over_to_their_thread():
    program = """
        import gc, sys, threading, time
        from executor_sidecar.worker.stalls import thread_frames
        def inner(): pass
        def outer(): inner()
        def wide(a, b, c, d, e, f, g, h): pass
        def work():
            while True: outer(); wide(1, 2, 3, 4, 5, 6, 7, 8)
        sys.setswitchinterval(1e-6)
        for _ in range(2): threading.Thread(target=work, daemon=True).start()
        gc.callbacks.append(lambda *event: time.sleep(0.0001))
        gc.set_threshold(1, 10**6, 10**6)
        for _ in range(200):
            time.sleep(0)
            with thread_frames() as frames:
                assert all(frame.f_code.co_name and frame.f_locals is not None for frame in frames.values())
        print(gc.isenabled())
        gc.disable()
        with thread_frames(): pass
        print(gc.isenabled())
    """
    assert python(program) == "True\nFalse\n"
