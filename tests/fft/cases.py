"""A call of each function, written for either library, with the shapes of its arguments at a size `n`."""


def home(xp):
    """PyTorch has the short-time transforms and the windows at its top."""
    return xp if hasattr(xp, "stft") else xp.fft


def block(n):
    return [(2, n, n + 1)]


def in_every_norm(name, real=False, length=None):
    def function(xp, x):
        transform = getattr(xp.fft, name)
        x = x.real if real else x
        return [
            transform(x),
            transform(x, x.shape[1] + 3, 1, "ortho"),
            transform(x, x.shape[2] - 1, -1, "forward"),
        ]

    return function, block


def over_axes(name, real=False):
    def function(xp, x):
        x = x.real if real else x
        many, two = getattr(xp.fft, f"{name}n"), getattr(xp.fft, f"{name}2")
        return many(x), two(x, norm="ortho"), many(x, (x.shape[2] + 2, 3), (2, 0))

    return function, block


def stft(xp, x, window):
    return (
        home(xp).stft(x, 8, 3, 6, window, return_complex=True),
        home(xp).stft(x, 6, 2, 6, window, False, "constant", True, False, True),
    )


def istft(xp, x, window):
    bins, window = x + 1j * x * x, window.real * window.real + 1
    return (
        home(xp).istft(bins, 8, 3, 6, window),
        home(xp).istft(bins, 9, 2, 6, window, normalized=True, length=7),
        home(xp).istft(bins, 5, 2, 5, window[:5], center=False, return_complex=True),
    )


CASES = {
    **{name: in_every_norm(name) for name in ("fft", "ifft", "irfft", "hfft")},
    **{name: in_every_norm(name, real=True) for name in ("rfft", "ihfft")},
    **{f"{name}n": over_axes(name, real=name == "rfft") for name in ("fft", "ifft", "rfft", "irfft")},
    "shifts": (lambda xp, x: (xp.fft.fftshift(x), xp.fft.ifftshift(x, (1, 2))), block),
    "stft": (stft, lambda n: [(2, 5 * n), (6,)]),
    "istft": (istft, lambda n: [(2, 5, n + 1), (6,)]),
}
