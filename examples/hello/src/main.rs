use mod_sdk::{Mod, RawJson, Result};

async fn echo(body: RawJson) -> Result<RawJson> {
    Ok(body)
}

fn main() {
    Mod::new().post("/echo", echo).run()
}
