"""The header in awkward code, on this system's compilers and on the newest of conda-forge."""
import platform

import pytest
from conda import programs
from harness import ROOT, SOURCES
from test_pairing import flagged, play

pytestmark = [pytest.mark.host,
              pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86-64's")]
STRICT = ["-Wpedantic", "-Wshadow", "-Wconversion", "-Wcast-qual", "-Wundef"]


@pytest.fixture(params=["g++", "clang++", "newest g++", "newest clang++"])
def compiler(request):
    if not request.param.startswith("newest"):
        return request.param
    folder = programs("compilers", "gxx_impl_linux-64", "clangxx")
    return str(folder / ("clang++" if "clang" in request.param else "x86_64-conda-linux-gnu-g++"))


def build(lab, compiler, *arguments, **options):
    """The newest compilers' C++ library is not where the system looks."""
    links = "-c" not in arguments and "--precompile" not in arguments
    linking = ["-static-libstdc++", "-static-libgcc"] * links
    return lab.compile(compiler, *arguments, *linking, **options)


@pytest.mark.parametrize("flags", ["-std=c++14 -O0", "-std=c++20 -O2"])
def test_cplusplus(lab, compiler, flags):
    is_clang = "clang" in compiler
    built = build(lab, compiler, *STRICT, "-Wold-style-cast", "-Wzero-as-null-pointer-constant",
                  *["-Wuseless-cast"] * (not is_clang), *flags.split(), "header/awkward.cpp")
    trace = lab.tracer("--", built).wait().whole(19)
    assert set(trace.paths()) == {"comma", "comma/constexpr", "comma/constexpr/inside"}
    assert [event["name"] for event in trace.phase("i")] == ['joined ra"w', "chosen", "tab\t"]
    assert [span.args for span in trace.async_spans] == [{"id": 7, "real": 0.5}]
    assert {event["name"]: event["args"]["value"] for event in trace.phase("C")} == {
        "atomic real": 0.75, "atomic whole": 2**53 + 1, "explicit": 0.25, "enum": 3}


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_c(lab, compiler, level):
    built = build(lab, compiler, "-x", "c", "-std=c99", *STRICT, level, "header/awkward.c")
    assert set(lab.tracer("--", built).wait().whole(4).paths()) == {"tuned", "tuned/inline"}


@pytest.mark.both_modes
def test_packed_structs_and_intel_syntax(lab, compiler):
    built = build(lab, compiler, "-x", "c", "-O2", "-fpack-struct", "-masm=intel", "untidy.c")
    assert not flagged(play(lab, built, "helper"))


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_module(lab, compiler, level):
    source, flags = "header/shop.cppm", ["-std=c++20", level]
    if "clang" in compiler:
        interface = build(lab, compiler, *flags, "--precompile", source, output="shop.pcm")
        module = build(lab, compiler, *flags, "-Wno-unused-command-line-argument", "-c", interface,
                       output="shop.o")
        flags.append(f"-fprebuilt-module-path={lab.folder}")
    else:
        (lab.folder / "map").write_text(f"shop {lab.folder}/shop.gcm\n")
        flags += ["-fmodules-ts", f"-fmodule-mapper={lab.folder}/map"]
        module = build(lab, compiler, *flags, "-c", "-x", "c++", source, output="shop.o")
    built = build(lab, compiler, *flags, "header/shopper.cpp", module)
    assert set(lab.tracer("--", built).wait().whole(4).paths()) == {"template", "exported"}


@pytest.mark.parametrize("compiler", ["newest g++", "newest clang++"], indirect=True)
def test_coroutines(lab, compiler):
    built = build(lab, compiler, "-std=c++20", "-O2", "untidy.cpp", "-pthread")
    assert not flagged(play(lab, built, "coroutines"))


def test_cuda(lab):
    packages = "cuda-nvcc-tools", "cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static"
    built = lab.run(programs("cuda", *packages) / "nvcc", "-ccbin", "g++", "-Werror",
                    "all-warnings", f"-I{ROOT}/usdt", "-o", "built",
                    SOURCES / "header/kernel.cu")
    assert built.returncode == 0, built.stderr
    (span,) = lab.tracer("--", "./built").wait().whole(4).spans
    assert (span.name, span.args) == ("square", {"number": 3})
