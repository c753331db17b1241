use mod_sdk::{
    Result, json,
    services::{
        Generation, Incomplete, ModelError, ModelRequest, ModelToolCall, Paging, Role, RunStatus,
        ServiceError,
    },
    testing::TestHost,
};

use crate::{code, connect};

#[tokio::test]
async fn a_tool_call_is_answered_in_a_second_round() -> Result<()> {
    let mut asks = Generation::default();
    asks.tool_calls.push(ModelToolCall::new("call-1", "time", json!({})));
    let (test, host) =
        connect(TestHost::builder().model_answers(Ok(asks)).model_says("Noon."), |app| app).await?;
    let request = ModelRequest::new("The time?").tool("time", "Tells it.", json!({"type": "object"}));
    let first = host.models().generate(request.clone()).await?;
    let request = request.message(first.to_message()).message(first.tool_calls[0].answer(Ok("12:00".into())));
    assert_eq!(host.models().generate_text(request.clone()).await?, "Noon.");
    assert_eq!(test.model_requests()[1], request);
    assert_eq!(
        (request.messages[2].role, request.messages[2].tool_call_id.as_deref()),
        (Role::Tool, Some("call-1"))
    );
    Ok(())
}

#[tokio::test]
async fn only_a_whole_answer_is_text() -> Result<()> {
    let (mut failed, mut cut) = (Generation::of_text("Hal"), Generation::of_text("Hal"));
    (failed.error, cut.incomplete) =
        (Some(ModelError::new("rate_limited", "wait")), Some(Incomplete::MaxTokens));
    let answers =
        [Ok(failed.clone()), Ok(failed), Ok(cut), Err(ServiceError::new("budget_exceeded", "spent"))];
    let scripted =
        answers.into_iter().fold(TestHost::builder(), |builder, answer| builder.model_answers(answer));
    let (_test, host) = connect(scripted, |app| app).await?;
    assert_eq!(host.models().generate("Hi").await?.text, "Hal");
    for expected in ["rate_limited", "incomplete", "budget_exceeded", "failed"] {
        assert_eq!(code(host.models().generate_text("Hi").await), expected);
    }
    Ok(())
}

#[tokio::test]
async fn two_streams_keep_their_pieces_apart() -> Result<()> {
    let (_test, host) = connect(TestHost::builder().model_says("a b c").model_says("x y"), |app| app).await?;
    let (mut one, mut two) = (host.models().stream("1"), host.models().stream("2"));
    let mut pieces = Vec::from_iter(one.next().await);
    pieces.extend(two.next().await);
    while let Some(piece) = one.next().await {
        pieces.push(piece);
    }
    assert_eq!(pieces.iter().map(|piece| &piece.text).collect::<Vec<_>>(), ["a ", "x ", "b ", "c"]);
    assert_eq!((one.finish().await?.text, two.finish().await?.text), ("a b c".into(), "x y".into()));
    Ok(())
}

#[tokio::test]
async fn a_model_is_listed_chosen_and_inspected_without_being_asked() -> Result<()> {
    let (test, host) =
        connect(TestHost::builder().model("near", "small").model("far", "large"), |app| app).await?;
    assert_eq!(host.models().list(Paging::default()).await?.map(|each| each.model).items, ["small", "large"]);
    let mut request = ModelRequest::new("12345678");
    request.model = Some("large".into());
    let found = host.models().inspect(request.clone()).await?;
    assert_eq!((found.model.connection.as_str(), found.input_tokens), ("far", 2));
    request.connection = Some("near".into());
    assert_eq!(code(host.models().generate(request).await), "model_not_found");
    assert_eq!(test.model_requests(), []);
    Ok(())
}

#[tokio::test]
async fn a_key_is_submitted_once() -> Result<()> {
    let (test, host) = connect(TestHost::builder().model_says("Done."), |app| app).await?;
    let (first, again) = (host.models().submit("k", "Go").await?, host.models().submit("k", "Go").await?);
    assert_eq!((first.replayed, again.replayed, &again.id), (false, true, &first.id));
    let ended = host.models().read(&first.id).await?;
    assert_eq!(
        (ended.status, ended.generation.map(|it| it.text)),
        (RunStatus::Succeeded, Some("Done.".into()))
    );
    assert_eq!(test.model_requests().len(), 1);
    assert_eq!(code(host.models().read("other").await), "generation_not_found");
    Ok(())
}
