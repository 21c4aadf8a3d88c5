//! Link options for the layer.

fn main() {
    // Our threads and the driver's callbacks outlive a loader that unloads its layers.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
