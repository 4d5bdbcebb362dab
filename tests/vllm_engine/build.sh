#!/usr/bin/env bash
# Builds a thin environment in which vLLM's own engine runs a small Llama, on an x86-64 CPU with AVX2 and g++.
#
#   tests/vllm_engine/build.sh TARGET        from the repository's root; `make test-vllm` runs it
#
# .venv supplies CPU torch, Ray and transformers. Only models with a head size of 64 run.
set -euo pipefail
[ $# = 1 ] || { echo "usage: $0 TARGET" >&2; exit 2; }
base=.venv/bin/python
version=$(sed -n 's/^vllm==//p' requirements/vllm.txt)
export PYTHONDONTWRITEBYTECODE=1

# 1. vLLM's wheel on top of the base environment.
"$base" -m venv --clear --without-pip "$1"
python=$(cd "$1" && pwd)/bin/python
site=$("$python" -c 'import site; print(site.getsitepackages()[0])')
"$base" -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" >"$site/main.pth"
install() { "$python" -m pip install --quiet --no-deps --no-compile --ignore-installed "$@"; }
install --requirement requirements/vllm.txt --requirement requirements/vllm-engine.txt

# 2. The kernels' source. pip reads an sdist's metadata, which needs these tools and the plain version.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install --target "$work/tools" setuptools-scm==10.3.4 vcs-versioning==2.6.0 setuptools-rust==1.14.0 semantic-version==2.10.0
PYTHONPATH=$work/tools VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$version \
    "$python" -m pip download --quiet --no-deps --no-binary vllm --no-build-isolation --dest "$work" "vllm==$version"
tar -xzf "$work/vllm-$version.tar.gz" -C "$work" "vllm-$version/csrc"
cd "$work/vllm-$version/csrc"

# 3. Attention for head size 64 only, and no bindings for the files that are left out.
sed -i 's/^HEAD_DIMS_32 = .*/HEAD_DIMS_32 = [64]/; s/^HEAD_DIMS_16 = .*/HEAD_DIMS_16 = []/' cpu/generate_cpu_attn_dispatch.py
"$python" cpu/generate_cpu_attn_dispatch.py
left_out='dynamic_4bit|chunk_gated|fused_sigmoid|fused_gdn|mla_decode|static_scaled_fp8|dynamic_per_token|prepack_moe|cpu_fused_moe|causal_conv1d|selective_state|mamba_chunk'
sed -i -zE "s/ops\.(def|impl)\([^;]*&($left_out)\w*\);//g; s/#if defined\(__AVX512F__\) \|\| defined\(__AVX2__\)\n/#if 1\n/g" \
    cpu/torch_bindings.cpp

# 4. One file at a time. Without -mavx2 the bindings leave oneDNN out, and vLLM falls back to torch's linear.
torch=$("$python" -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
flags=(-std=c++20 -fPIC -fopenmp -w -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_STANDALONE_CPU_MRV2
    -DTORCH_EXTENSION_NAME=_C -I. -Icpu
    -I"$torch/include" -I"$torch/include/torch/csrc/api/include"
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')")
g++ "${flags[@]}" -O0 -c cpu/torch_bindings.cpp
for name in utils spec_decode_utils activation layernorm pos_encoding cpu_attn cpu_isa block_table input_batch \
    sampling_kernels topk_topp_exact; do
    g++ "${flags[@]}" -O2 -mavx2 -mfma -mf16c -c "cpu/$name.cpp"
done
g++ -shared -fopenmp ./*.o -L"$torch/lib" -Wl,-rpath,"$torch/lib" -lc10 -ltorch -ltorch_cpu -o "$site/vllm/_C.abi3.so"
# vLLM picks one of three names by what the CPU supports.
ln -sf _C.abi3.so "$site/vllm/_C_AVX2.abi3.so"
ln -sf _C.abi3.so "$site/vllm/_C_AVX512.abi3.so"

# 5. On x86, vLLM insists on triton-cpu. The model runner that it has for other CPUs needs none.
sed -i 's/^\( *\)raise RuntimeError("vLLM on x86 CPUs requires Triton.*/\1pass/; s/^\( *return not HAS_TRITON\) and .*X86$/\1/' \
    "$site/vllm/platforms/cpu.py"

# 6. The wheel is a CUDA build, so a platform plugin has to choose the CPU.
echo 'def platform(): return "vllm.platforms.cpu.CpuPlatform"' >"$site/vllm_on_cpu.py"
mkdir -p "$site/vllm_on_cpu-0.dist-info"
printf 'Metadata-Version: 2.1\nName: vllm-on-cpu\nVersion: 0\n' >"$site/vllm_on_cpu-0.dist-info/METADATA"
printf '[vllm.platform_plugins]\non_cpu = vllm_on_cpu:platform\n' >"$site/vllm_on_cpu-0.dist-info/entry_points.txt"
"$python" -c 'import torch, vllm._C; torch.ops._C.cpu_attention_with_kv_cache'
