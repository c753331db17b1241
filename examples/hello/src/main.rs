use mod_sdk::{Mod, Result, Value};

async fn echo(body: Value) -> Result<Value> {
    Ok(body)
}

fn main() {
    Mod::new().post("/echo", echo).run()
}
