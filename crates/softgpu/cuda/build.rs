//! Generates the exports.

fn main() -> anyhow::Result<()> {
    runlist_softgpu_exports::generate("libcuda.so.1", "cu")
}
