use mod_sdk::{
    Result, Timestamp, Value, json,
    services::{ConversationFilter, Paging, ServiceError},
    testing::TestHost,
};

use crate::{code, connect};

#[tokio::test]
async fn agents_come_in_pages_of_at_most_a_hundred() -> Result<()> {
    let agents = (0..130).fold(TestHost::builder(), |builder, n| builder.agent(&format!("a{n:03}")));
    let (_test, host) = connect(agents, |app| app).await?;
    assert_eq!(host.agents().list(Paging::default()).await?.items.len(), 50);
    let first = host.agents().list(Paging::default().limit(500)).await?;
    let last = host.agents().list(first.next_page().ok_or("no next page")?).await?;
    assert_eq!((first.items.len(), last.items.len(), last.items[0].id.as_str()), (100, 30, "a100"));
    assert_eq!(last.next_page(), None);
    assert_eq!(code(host.agents().list(Paging::after("nonsense")).await), "invalid_arguments");
    Ok(())
}

#[tokio::test]
async fn the_operator_has_a_name_and_a_time_zone() -> Result<()> {
    let (_test, host) = connect(TestHost::builder().operator("Ada", "Europe/Lisbon"), |app| app).await?;
    let operator = host.operator().get().await?;
    assert_eq!((operator.name.as_str(), operator.timezone.as_str()), ("Ada", "Europe/Lisbon"));
    Ok(())
}

#[tokio::test]
async fn conversations_are_filtered_and_the_latest_is_first() -> Result<()> {
    let at = Timestamp::from_second;
    let seeded = TestHost::builder()
        .message("a", "old", "user", "1", at(1)?)
        .message("b", "middle", "user", "2", at(2)?)
        .message("a", "new", "user", "3", at(3)?);
    let (_test, host) = connect(seeded, |app| app).await?;
    let all = ConversationFilter::default;
    for (filter, expected) in
        [(all(), "new middle old"), (all().agent("a"), "new old"), (all().since(at(2)?), "new middle")]
    {
        let page = host.conversations().list(filter, Paging::default()).await?;
        assert_eq!(page.map(|each| each.session_id).items.join(" "), expected);
    }
    assert_eq!(
        code(host.conversations().read("b", "old", Paging::default()).await),
        "conversation_not_found"
    );
    Ok(())
}

#[tokio::test]
async fn a_page_of_messages_is_bounded_in_bytes() -> Result<()> {
    let long = "x".repeat(100_000);
    let seeded = (0..3)
        .fold(TestHost::builder(), |builder, _| builder.message("a", "s", "user", &long, Timestamp::now()));
    let (_test, host) = connect(seeded, |app| app).await?;
    let first = host.conversations().read("a", "s", Paging::default()).await?;
    let last = host.conversations().read("a", "s", first.next_page().ok_or("no next page")?).await?;
    assert_eq!(first.map(|message| message.id).items, ["3", "2"]);
    assert_eq!((last.items.len(), last.next_cursor), (1, None));
    Ok(())
}

#[tokio::test]
async fn the_applications_service_is_typed_and_its_refusal_keeps_its_code() -> Result<()> {
    let halve =
        |n: u32| if n.is_multiple_of(2) { Ok(n / 2) } else { Err(ServiceError::new("odd", "it is odd")) };
    let (_test, host) = connect(TestHost::builder().service("sums", "halve", halve), |app| app).await?;
    let sums = host.service("sums");
    assert_eq!(sums.call::<u32>("halve", 8).await?, 4);
    assert_eq!(code(sums.call::<Value>("halve", 7).await), "odd");
    assert_eq!(code(sums.call::<Value>("halve", json!({})).await), "invalid_arguments");
    assert_eq!(code(sums.call::<Value>("double", 1).await), "method_not_found");
    Ok(())
}
