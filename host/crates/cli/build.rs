//! `include_dir!` does not notice a file that is added or removed.

fn main() {
    println!("cargo::rerun-if-changed=embedded/sdk");
    println!("cargo::rerun-if-changed=embedded/protocol");
}
