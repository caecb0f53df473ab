import os
import subprocess
import sys
import textwrap
from unittest import mock

import pyopencl as cl
import pytest

from dynamic_fusion import GpuWorkloadContext
from dynamic_fusion.fusion import devices
from dynamic_fusion.fusion.devices import open_queue, usable_devices
from dynamic_fusion.fusion.errors import DeviceError


def run_python(script, **environment):
    """What `script` prints in a fresh process, where no driver has started yet."""
    source = "from dynamic_fusion.fusion.devices import *\n" + textwrap.dedent(script)
    command = [sys.executable, "-c", source]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fake_device(name, kind=cl.device_type.GPU, **properties):
    device = mock.Mock(type=kind, **{"host_unified_memory": False} | properties)
    device.name, device.platform.name = name, "Fake platform"
    return device


@pytest.fixture
def device():
    return open_queue(None).device


@pytest.fixture
def install(monkeypatch):
    """Replaces the machine's drivers by one for each list of devices, or error, given."""

    def install(*drivers):
        platforms = [mock.Mock(get_devices=mock.Mock(side_effect=lambda d=d: listed(d))) for d in drivers]
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        monkeypatch.delenv("PYOPENCL_CTX", raising=False)

    def listed(driver):
        if isinstance(driver, Exception):
            raise driver
        return driver

    return install


@pytest.fixture
def bundled_pocl():
    found = [device for device in usable_devices() if device.platform.version == devices._BUNDLED_POCL]
    return found[0] if found else pytest.skip("the bundled PoCL is not installed")


def test_devices_come_once_and_best_first(install):
    cpu, bundled = fake_device("cpu", cl.device_type.CPU), fake_device("bundled", cl.device_type.CPU)
    bundled.platform.version, bundled.version = devices._BUNDLED_POCL, "znver1"
    card, integrated = fake_device("card"), fake_device("integrated", host_unified_memory=True)
    install([bundled], [cpu, integrated], [card, fake_device("off", available=False)], [card])
    assert usable_devices() == [card, integrated, cpu, bundled]


def test_pyopencl_objects_are_used_as_given(device):
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    assert open_queue(queue) is queue
    assert open_queue(context).context == context
    assert open_queue(device).device == device


def test_a_context_that_the_caller_drops_stays_usable(device):
    context = GpuWorkloadContext(cl.Context([device]))
    assert context.create_constant([True, False]).shape == (2,)


def test_queues_on_one_device_share_a_context(device):
    first, second = open_queue(device), open_queue(device)
    assert first != second
    assert first.context == second.context


def test_a_context_with_several_devices_gets_one_of_them(bundled_pocl):
    script = """
        devices = [device for device in usable_devices() if "Portable" in device.platform.name][-2:]
        context = cl.Context(devices)
        queue = open_queue(context)
        print(len(context.devices), queue.context == context, queue.device == devices[0])
    """
    assert run_python(script, POCL_DEVICES="pthread basic") == "2 True True"


def test_a_device_is_chosen_by_kind_or_name(install, device):
    install([device])
    kind = "gpu" if device.type & cl.device_type.GPU else "CPU"
    for text in (kind, device.name[2:9].swapcase(), device.platform.name):
        assert open_queue(text).device == device


def test_an_unknown_name_lists_the_devices(install):
    install([fake_device("Some CPU", cl.device_type.CPU)])
    for text in ("gpu", "abacus"):
        with pytest.raises(DeviceError, match=f"matches '{text}'; found 'Some CPU'"):
            open_queue(text)


def test_other_objects_are_refused():
    with pytest.raises(DeviceError, match="part of a name, not 0"):
        open_queue(0)


def test_an_out_of_order_queue_is_refused(device):
    out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    if not device.queue_properties & out_of_order:
        pytest.skip("the device has no out-of-order queues")
    with pytest.raises(DeviceError, match="out-of-order"):
        open_queue(cl.CommandQueue(open_queue(device).context, properties=out_of_order))


def test_pyopencl_ctx_chooses_without_a_prompt(monkeypatch, device):
    monkeypatch.setattr(sys, "stdin", mock.Mock(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", mock.Mock(side_effect=AssertionError("prompted")))
    monkeypatch.setenv("PYOPENCL_CTX", str(cl.get_platforms().index(device.platform)))
    assert open_queue(None).device.platform == device.platform


@pytest.mark.parametrize("choice", ["abacus", "0:abacus", "0:0:0"])
def test_a_wrong_pyopencl_ctx_is_an_error_unless_a_device_is_given(monkeypatch, device, choice):
    monkeypatch.setenv("PYOPENCL_CTX", choice)
    with pytest.raises(DeviceError, match=f"PYOPENCL_CTX='{choice}' names no device"):
        open_queue(None)
    assert open_queue(device).device == device


def test_a_gpu_without_a_compiler_is_passed_over_with_a_warning(install, device):
    install([fake_device("Old GPU", compiler_available=False), device])
    with pytest.warns(RuntimeWarning, match="Old GPU has no OpenCL compiler; using"):
        assert open_queue(None).device == device
    with pytest.raises(DeviceError, match="Old GPU has no OpenCL compiler"):
        open_queue("old gpu")


def test_a_gpu_that_does_not_open_is_passed_over_with_a_warning(install, monkeypatch, device):
    install([fake_device("Busy GPU"), device])
    contexts = [cl.RuntimeError("out of memory"), open_queue(device).context]
    monkeypatch.setattr(devices, "_shared_context", mock.Mock(side_effect=contexts))
    with pytest.warns(RuntimeWarning, match="Busy GPU could not be opened: out of memory"):
        assert open_queue(None).device == device


def test_a_broken_driver_does_not_hide_the_others(install, device):
    install(cl.RuntimeError("no kernel module"), [device])
    with pytest.warns(RuntimeWarning, match="does not work: no kernel module"):
        assert usable_devices() == [device]


@pytest.mark.parametrize("listing", [cl.LogicError("PLATFORM_NOT_FOUND_KHR"), list])
def test_no_driver_says_what_to_install(monkeypatch, listing):
    monkeypatch.setattr(cl, "get_platforms", mock.Mock(side_effect=listing))
    for attempt in (usable_devices, lambda: open_queue(None), lambda: open_queue("gpu")):
        with pytest.raises(DeviceError, match=r"no usable OpenCL device.*apt install pocl-opencl-icd"):
            attempt()


def test_no_linker_says_what_to_install(monkeypatch, tmp_path, bundled_pocl):
    queue = open_queue(bundled_pocl)
    monkeypatch.setenv("PATH", str(tmp_path))
    for choice in (bundled_pocl, queue, queue.context):
        with pytest.raises(DeviceError, match="apt install binutils"):
            open_queue(choice)


def test_the_bundled_pocl_builds_on_a_cpu_that_it_does_not_know(bundled_pocl, tmp_path):
    script = """
        import numpy as np
        from dynamic_fusion.fusion import devices
        device, = (d for d in usable_devices() if d.platform.version == devices._BUNDLED_POCL)
        ctypes.c_char_p.from_address(device.int_ptr + devices._CPU_NAME_OFFSET).value = b"generic"
        queue = cl.CommandQueue(cl.Context([device]))
        source = "kernel void k(global float16* x) { *x = exp2(*x); }"
        try:
            cl.Program(queue.context, source).build()
        except cl.Error as error:
            print("unknown target CPU" in str(error))

        cl.Device.version = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
        values = np.arange(16, dtype=np.float32)
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        open_queue(queue)
        cl.Program(queue.context, source).build().k(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, values, buffer)
        print(np.allclose(values, 2.0 ** np.arange(16)))
    """
    assert run_python(script, POCL_CACHE_DIR=str(tmp_path)).split() == ["True", "True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_opening_gets_a_clear_error():
    script = """
        def in_child(work):
            if not os.fork():
                try:
                    work()
                    print("worked", flush=True)
                except DeviceError as error:
                    print("spawn" if "spawn" in str(error) else error, flush=True)
                os._exit(0)
            os.wait()

        in_child(lambda: open_queue(None))
        open_queue(None)
        for work in (ensure_not_forked, usable_devices, lambda: open_queue(None)):
            in_child(work)
        ensure_not_forked()
    """
    assert run_python(script).split() == ["worked", "spawn", "spawn", "spawn"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_importing_loads_no_driver(bundled_pocl):
    script = """
        print("libpocl" in Path("/proc/self/maps").read_text())
        usable_devices()
        print("libpocl" in Path("/proc/self/maps").read_text())
    """
    assert run_python(script).split() == ["False", "True"]
