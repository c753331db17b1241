//! Storage through the SDKs.

use super::*;

fn orders_are_placed_once_and_their_jobs_run(package: Package) {
    let host = Host::configured("limits.jobs = 1");
    host.run(package.with("restart", tireless()));
    let order = |fate: &str| host.post("m/orders", json!({"fate": fate}));
    assert_eq!(order("crash").json(), 1);
    assert_eq!(order("refuse").status, 400);
    assert_eq!(order("setting").status, 500);
    let first_run = || host.cli_json(&["jobs", "list", "m"])["items"][0]["lastRun"]["status"].take();
    until("the first job can make way", || first_run() == "succeeded");
    assert_eq!(order("keep").json(), 2);
    until("both jobs have run", || host.get("m/orders").json() == json!(["shipped", "shipped"]));
    let keys = ["orders#id", "orders/00000000000000000001", "orders/00000000000000000002"];
    assert_eq!(keys_of(&host.cli_json(&["storage", "list", "m"])), keys);
}

#[test]
fn a_rust_mod_has_transactions() {
    orders_are_placed_once_and_their_jobs_run(Package::of("orders").services(&["scheduler"]));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn a_javascript_mod_has_transactions() {
    let source = r#"
        import { existsSync, writeFileSync } from "node:fs";

        export function activate({ api, jobs, settings, storage }) {
          const orders = storage.collection("orders");
          api.get("/orders", () => orders.all());
          api.post("/orders", async ({ body: { fate } }) => {
            const id = await storage.nextId("orders");
            await orders.put(id, "placed");
            await jobs.set({ id: `ship-${id}`, handler: "ship", at: new Date().toISOString(), payload: id });
            const flag = `${process.env.HOME}/crashed`;
            if (fate === "crash" && !existsSync(flag)) process.exit(writeFileSync(flag, ""));
            if (fate === "setting") await settings.set("last", id);
            return fate === "refuse" ? { status: 400 } : id;
          }, { transactional: true });
          jobs.handle("ship", (id) => orders.put(id, "shipped"), { transactional: true });
        }"#;
    let package = Package::bare().with("server", "server.mjs").file("server.mjs", source, 0o644);
    orders_are_placed_once_and_their_jobs_run(package.services(&["scheduler"]));
}

#[test]
#[ignore = "needs node, which tests/run installs"]
fn javascripts_writes_commit_in_order_though_they_are_not_awaited() {
    let source = r#"export const activate = ({ api, storage }) => api.post("/count", () => {
        for (let number = 1; number <= 200; number++) storage.put("last", number);
    }, { transactional: true });"#;
    let host = Host::running(Package::bare().with("server", "server.mjs").file("server.mjs", source, 0o644));
    assert!(host.post("m/count", json!({})).status < 300);
    assert_eq!(host.cli(&["storage", "get", "m", "last"]).stdout.trim(), "200");
}
