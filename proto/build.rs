//! Compiles the `.proto` files with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 3] =
    ["holdfast/v1/messaging.proto", "holdfast/v1/groups.proto", "holdfast/v1/admin.proto"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=holdfast");
    let descriptors = protox::compile(FILES, ["."])?;
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("holdfast.v1.bin"),
        descriptors.encode_to_vec(),
    )?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?;
    Ok(())
}
