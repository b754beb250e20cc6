//! Compiles the C markers into the program, where there is a tracer for them.

use std::env;

fn target(key: &str) -> String {
    env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default()
}

fn main() {
    println!("cargo:rerun-if-changed=src/markers.c");
    println!("cargo:rerun-if-changed=include");
    println!("cargo:rustc-check-cfg=cfg(traceable)");
    if target("OS") == "linux"
        && ["x86_64", "aarch64"].contains(&target("ARCH").as_str())
        && target("POINTER_WIDTH") == "64"
        && target("ENDIAN") == "little"
    {
        println!("cargo:rustc-cfg=traceable");
        cc::Build::new()
            .file("src/markers.c")
            .include("include")
            .opt_level(2)
            .flag("-std=gnu11")
            .flag("-fno-lto")
            .compile("tracebpf_rust");
    }
}
