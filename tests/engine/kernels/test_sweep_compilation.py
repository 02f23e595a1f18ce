import torch
from tests.engine.kernels.compiled import compiled


def zeros(dtype, *shape):
    return torch.zeros(shape, dtype=dtype)


def layout(n, classes):
    return [zeros(torch.int32, size) for size in (classes + 1, n, n + 1, 20 * n)]


def launches():
    from metavmc.engine.kernels.color import gpu as color_gpu
    from metavmc.engine.kernels.replica import gpu as replica_gpu
    from metavmc.engine.kernels.spin import gpu as spin_gpu

    keys, floats = zeros(torch.int64, 8), torch.float32
    for weights, degrees, lanes, classes in [
        (torch.int8, floats, 32, 12),
        (torch.int16, floats, 32, 12),
        (floats, floats, 16, 2),
        (floats, floats, 16, 200),
        (floats, floats, 16, 2000),
        (torch.float64, torch.float64, 16, 12),
    ]:
        given = zeros(weights, 40_000), zeros(torch.int8, 8, 2001, lanes), zeros(degrees, 8, 1, lanes)
        spin_gpu.sweep(*layout(2000, classes), *given, keys, 0, False)
    for n, weights, fields in [(100, torch.float64, torch.float64), (2000, torch.int16, floats)]:
        given = zeros(fields, 8, n // 32 * 32 + 32), zeros(torch.int8, 8, n), zeros(torch.float64, 8, 5)
        spin_gpu.dense_sweep(zeros(weights, n, n // 32 * 32 + 32), *given, 2**62)
    states, energies = zeros(torch.int8, 8, 260, 16), zeros(torch.float64, 8, 16)
    for heat_bath in (False, True):
        color_gpu.sweep(*layout(250, 16), 10, states, zeros(floats, 8, 1, 16), keys, 0, heat_bath)
    replica_gpu.energies(zeros(torch.int32, 5000, 2), zeros(torch.float64, 5000), 0.1, states, energies)
    replica_gpu.exchange(
        energies[0, :4], states, energies, zeros(torch.int32, 8, 16), -(2**62), 0, keys, keys
    )


def test_the_sweeps_compile_for_a_gpu_and_keep_to_registers():
    kernels = compiled(launches)
    assert [kernel for kernel in kernels if kernel.spilled > 16] == []
    assert [kernel.shared for kernel in kernels if kernel.name == "_anneal"] == [0, 0]
