use axum::{Router, routing::get};
use modhost::User;

use super::*;

#[test]
fn an_applications_user_connects_only_from_its_own_pages_and_keeps_their_cookies_from_sites() {
    let (place, runtime) = (Host::new(), tokio::runtime::Runtime::new().unwrap());
    let builder = modhost::Host::builder(crate::embedding::config(&place)).authenticator(async |request| {
        request.headers.get("cookie").filter(|cookie| *cookie == "session=1").map(|_| User::new("u1"))
    });
    let host = runtime.block_on(builder.start()).unwrap();
    let router = host
        .with_sites(Router::new().route("/app", get(async || "the application")).merge(host.mods_router()));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let api = Api::new(&format!("http://{}", listener.local_addr().unwrap()), host.operator_token());
    runtime.spawn(axum::serve(listener, router).into_future());
    let id = runtime.block_on(host.install(place.write(web_mod()))).unwrap();
    runtime.block_on(host.enable(&id)).unwrap();

    let connect =
        |origin: &str| api.try_socket("/api/mods/m/live/a", &[("cookie", "session=1"), ("origin", origin)]);
    let mut socket = connect(&api.url).ok().unwrap();
    assert_eq!(socket.ask("who"), "u1");
    runtime.block_on(host.erase_user("u1")).unwrap();
    assert_eq!(socket.closed().0, 1008);
    assert_eq!(connect("https://other.example").err().unwrap().status, 403);
    let signed_out = api.anonymously("GET", "/api/mods/m/app", &[]).assert_error(401, "unauthenticated");
    assert!(signed_out.contains("sign in") && !signed_out.contains("operator"), "{signed_out}");

    let on_site =
        |path| api.anonymously("GET", path, &[("host", "m.localhost"), ("cookie", "session=1")]).text();
    assert_eq!(
        [api.anonymously("GET", "/app", &[]).text(), on_site("/app")],
        ["the application", "the root"]
    );
    assert_eq!(on_site("/app/cookies"), "");
    runtime.block_on(host.shutdown());
}
