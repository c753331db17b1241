//! Each of these breaks one rule for handlers. The tutorial's test expects the compiler to say which.

use mod_sdk::{Mod, Result, State};

struct Plain;

fn main() {
    _ = Mod::new().get("/", || -> Result<u8> { Ok(1) });
    _ = Mod::new().get("/", async || 1_u16);
    _ = Mod::new().post("/", async |_: Plain| Ok(1));
    _ = Mod::new().get("/", async |_: State<u32>| Ok(1));
    _ = Mod::new().get("/", async || Ok(Plain));
    _ = Mod::new().get("/", "no function");
}
