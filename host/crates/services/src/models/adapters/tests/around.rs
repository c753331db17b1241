//! What the factory does around every adapter.

use std::sync::Arc;

use modhost_protocol::services::{ModelError, Usage};

use super::{provider::End, *};
use crate::models::adapters::adapter::{ModelAdapter, ModelExchange, ModelFuture};

const CHAT: &str = "openai-chat";

struct Own(for<'a> fn(&'a ModelExchange) -> ModelFuture<'a>);

impl ModelAdapter for Own {
    fn generate<'a>(&'a self, exchange: &'a ModelExchange) -> ModelFuture<'a> {
        self.0(exchange)
    }
}

fn with_own(adapter: Own) -> (Adapters, Connection) {
    (Adapters::new(vec![("own".into(), Arc::new(adapter))]), connection("own", ""))
}

#[tokio::test]
async fn cancelling_hangs_up_and_keeps_the_text() {
    for adapter in BUILT_IN {
        let provider =
            Provider::start(adapter, vec![Reply::events(&opening(adapter, "So far")).ending(End::Never)])
                .await;
        let ((sender, mut deltas), cancelled, request) =
            (mpsc::channel(1), CancellationToken::new(), question());
        let attempt = Attempt { deltas: Some(sender), cancelled: cancelled.clone(), ..attempt() };
        let adapters = Adapters::new(vec![]);
        let (generation, ()) =
            tokio::join!(adapters.generate(&provider.connection, &request, attempt), async {
                deltas.recv().await.unwrap();
                cancelled.cancel();
            });
        assert_eq!(
            (code(&generation), &*generation.text, generation.usage.is_estimate),
            ("cancelled", "So far", true)
        );
        tokio::time::timeout(Duration::from_secs(30), provider.log.hung_up.notified()).await.unwrap();
    }
}

#[tokio::test]
async fn a_cancelled_request_costs_its_input_only_if_it_was_sent() {
    let provider =
        Provider::start(CHAT, vec![Reply::new(200, "application/json", "").ending(End::Never)]).await;
    let cancelled = CancellationToken::new();
    let request = question();
    let ask = || provider.attempt(&request, Attempt { cancelled: cancelled.clone(), ..attempt() });
    let (sent, ()) = tokio::join!(ask(), async {
        provider.log.asked.notified().await;
        cancelled.cancel();
    });
    let unsent = ask().await;
    assert_eq!((code(&sent), sent.usage.input_tokens), ("cancelled", 5));
    assert_eq!((code(&unsent), unsent.usage, provider.times_asked()), ("cancelled", Usage::default(), 1));
}

#[tokio::test]
async fn the_deadline_holds_even_when_nobody_takes_the_deltas() {
    let (adapters, connection) = with_own(Own(|exchange| {
        Box::pin(async move {
            loop {
                exchange.send_text("a").await?;
            }
        })
    }));
    let (sender, _unread) = mpsc::channel(1);
    let stalled = Attempt { deltas: Some(sender), timeout: Duration::from_millis(200), ..attempt() };
    assert_eq!(code(&adapters.generate(&connection, &question(), stalled).await), "timeout");

    let generation = adapters.generate(&connection, &question(), Attempt { max_bytes: 3, ..attempt() }).await;
    assert_eq!((code(&generation), &*generation.text), ("too_large", "aaa"));
}

#[tokio::test]
async fn a_panic_is_an_error() {
    for adapter in [Own(|_| panic!("early")), Own(|_| Box::pin(async { panic!("late") }))] {
        let (adapters, connection) = with_own(adapter);
        let task = tokio::spawn(async move { adapters.generate(&connection, &question(), attempt()).await });
        assert_eq!(code(&task.await.unwrap()), "provider_error");
    }
}

#[tokio::test]
async fn an_own_adapter_replaces_a_built_in_one_and_an_unknown_one_is_refused() {
    let own = Own(|exchange| Box::pin(async move { Ok(Generation::of_text(exchange.model())) }));
    let adapters = Adapters::new(vec![("anthropic".into(), Arc::new(own))]);
    assert_eq!(adapters.names(), BUILT_IN);
    assert_eq!(adapters.default_url("anthropic"), None);
    assert_eq!(stream(&adapters, &connection("anthropic", ""), &question()).await.0.text, "m");
    assert_eq!(adapters.body(&connection("anthropic", ""), &question()), Ok(json!(question())));
    let unknown = adapters.generate(&connection("other", ""), &question(), attempt()).await;
    assert!(unknown.error.unwrap().message.ends_with("anthropic, openai-chat, openai-responses"));
}

#[tokio::test]
async fn an_echoed_key_is_masked_everywhere() {
    let call = json!({"id": KEY, "function": {"name": KEY, "arguments": json!({KEY: [KEY]}).to_string()}});
    for reply in [
        chat_answer(json!({"content": KEY, "reasoning": KEY, "tool_calls": [call]}), "stop"),
        Reply::json(401, json!({"error": {"message": format!("Wrong key: {KEY}")}})),
        Reply::new(520, "text/plain", format!("{}{KEY}", "x".repeat(960))),
        Reply::new(200, "text/plain", KEY),
        Reply::events(&opening(CHAT, &KEY[..20])),
    ] {
        let shown = format!("{:?}", stream_once(CHAT, reply).await);
        assert!(shown.contains("[key]") && !shown.contains(&KEY[..10]), "{shown}");
    }
}

#[tokio::test]
async fn a_key_split_between_deltas_is_masked() {
    let text = format!("é sk-{KEY}{KEY} ends");
    for size in [1, 5, 24] {
        let letters: Vec<_> = text.chars().collect();
        let pieces =
            letters.chunks(size).map(|piece| chat_chunk(json!({"content": String::from_iter(piece)})));
        let events: Vec<_> = pieces.chain([chat_end("stop")]).collect();
        assert_eq!(stream_once(CHAT, Reply::events(&events)).await.text, "é sk-[key][key] ends");
    }
}

#[tokio::test]
async fn an_own_adapters_diagnostics_hold_no_key() {
    let (adapters, connection) = with_own(Own(|exchange| {
        assert!(!format!("{exchange:?}").contains(KEY));
        Box::pin(async move { Err(ModelError::new("unauthorized", exchange.key().unwrap())) })
    }));
    assert_eq!(adapters.generate(&connection, &question(), attempt()).await.error.unwrap().message, "[key]");
}

#[tokio::test]
async fn a_placeholder_key_does_not_garble_the_answer() {
    let mut provider =
        Provider::start(CHAT, vec![chat_answer(json!({"content": "Run ollama"}), "stop")]).await;
    provider.connection.key = Some("ollama".to_owned().into());
    assert_eq!(provider.ask(&question()).await.text, "Run ollama");
}
