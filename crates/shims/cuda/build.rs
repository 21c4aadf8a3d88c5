//! Link options for the stand-in.

fn main() -> std::io::Result<()> {
    runlist_stand_in::build::link_as(&runlist_nvidia::CUDA)
}
