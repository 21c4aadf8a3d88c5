//! Generates the exports.

fn main() -> anyhow::Result<()> {
    runlist_softgpu_exports::generate("libnvidia-ml.so.1", "nvml")
}
