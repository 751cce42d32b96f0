//! Generates the server from `greeter.proto`, with no `protoc` to install.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=greeter.proto");
    let descriptors = protox::compile(["greeter.proto"], ["."])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?)
}
