//! Compiles the `.proto` files with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

const FILES: [&str; 4] = [
    "holdfast/v1/messaging.proto",
    "holdfast/v1/groups.proto",
    "holdfast/v1/admin.proto",
    "holdfast/v1/mirror.proto",
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=holdfast");
    generate("holdfast.v1", &FILES)?;
    if cfg!(feature = "server") {
        println!("cargo::rerun-if-changed=apache");
        generate("apache.rocketmq.v2", &["apache/rocketmq/v2/service.proto"])?;
    }
    Ok(())
}

fn generate(package: &str, files: &[&str]) -> Result<(), Box<dyn Error>> {
    let descriptors = protox::compile(files, ["."])?;
    let encoded = PathBuf::from(env::var("OUT_DIR")?).join(format!("{package}.bin"));
    fs::write(encoded, descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .build_server(cfg!(feature = "server"))
        .bytes(".")
        .btree_map(".")
        .codec_path("crate::codec::Codec")
        .compile_fds(descriptors)?;
    Ok(())
}
