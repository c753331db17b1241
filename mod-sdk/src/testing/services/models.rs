use std::collections::VecDeque;

use modhost_protocol::{
    peer::Peer,
    services::wire::{self, Generate, StreamedDelta},
};
use serde_json::json;

use super::{Served, invalid};
use crate::services::{
    Delta, Generation, Inspection, ModelInfo, ModelRequest, RunStatus, ServiceError, Submission,
};

const NAME: &str = "test";
const BYTES_PER_TOKEN: usize = 4;

#[derive(Default)]
pub(in crate::testing) struct Models {
    /// Each one's connection and name.
    pub offered: Vec<(String, String)>,
    pub answers: VecDeque<Served<Generation>>,
    pub requests: Vec<ModelRequest>,
    /// Each submission, with its idempotency key.
    submissions: Vec<(String, Submission)>,
}

impl Models {
    pub(super) fn offered(&self) -> Vec<ModelInfo> {
        let default = self.offered.is_empty().then(|| (NAME.into(), NAME.into()));
        let info = |names| {
            let mut info = ModelInfo::default();
            ((info.connection, info.model), info.adapter) = (names, NAME.into());
            info
        };
        self.offered.iter().cloned().chain(default).map(info).collect()
    }

    pub(super) fn generate(&mut self, params: Generate, peer: &Peer) -> Served<Generation> {
        let stream = params.stream;
        let request = params.into_request();
        let ModelInfo { connection, model, .. } = self.choose(&request)?;
        self.requests.push(request);
        let unscripted = "the test has no answer left; add one with `TestHost::builder().model_says(…)`";
        let mut answer =
            self.answers.pop_front().ok_or_else(|| ServiceError::new("failed", unscripted))??;
        (answer.connection, answer.model) = (connection, model);
        if let Some(stream) = stream {
            let thoughts = answer.thoughts.split_inclusive(' ').map(|word| ("", word));
            for (text, thoughts) in thoughts.chain(answer.text.split_inclusive(' ').map(|word| (word, ""))) {
                let mut delta = Delta::default();
                (delta.text, delta.thoughts) = (text.into(), thoughts.into());
                peer.notify(wire::DELTA, &StreamedDelta { stream, delta });
            }
        }
        Ok(answer)
    }

    pub(super) fn inspect(&self, params: Generate) -> Served<Inspection> {
        let request = params.into_request();
        let mut found = Inspection::default();
        let tokens = |text: &str| text.len().div_ceil(BYTES_PER_TOKEN) as u64;
        (found.model, found.body) = (self.choose(&request)?, json!(request));
        found.message_tokens = request.messages.iter().map(|message| tokens(&message.text)).collect();
        found.tool_tokens = request.tools.iter().map(|tool| tokens(&json!(tool).to_string())).sum();
        found.input_tokens = found.message_tokens.iter().sum::<u64>() + found.tool_tokens;
        Ok(found)
    }

    /// As on a real host, the answer is only there to be read later.
    pub(super) fn submit(&mut self, mut params: Generate, peer: &Peer) -> Served<Submission> {
        let key = params.idempotency_key.take().filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| invalid("give it an idempotency key"))?;
        if let Some((_, earlier)) = self.submissions.iter().find(|(known, _)| *known == key) {
            let mut replay = earlier.clone();
            replay.replayed = true;
            return Ok(replay);
        }
        let generation = self.generate(params, peer)?;
        let mut begun = Submission::default();
        (begun.id, begun.status) = (format!("generation-{}", self.submissions.len() + 1), RunStatus::Running);
        let mut ended = begun.clone();
        ended.status = if generation.error.is_some() { RunStatus::Failed } else { RunStatus::Succeeded };
        ended.generation = Some(generation);
        self.submissions.push((key, ended));
        Ok(begun)
    }

    pub(super) fn read(&self, id: &str) -> Served<&Submission> {
        let found = self.submissions.iter().map(|(_, each)| each).find(|each| each.id == id);
        found.ok_or_else(|| {
            ServiceError::new("generation_not_found", format!("there is no generation `{id}`"))
        })
    }

    fn choose(&self, request: &ModelRequest) -> Served<ModelInfo> {
        if request.messages.is_empty() {
            return Err(invalid("a request needs a message"));
        }
        let suits = |wanted: &Option<String>, name: &str| wanted.as_ref().is_none_or(|wanted| wanted == name);
        let mut offered = self.offered().into_iter();
        let found = offered
            .find(|each| suits(&request.connection, &each.connection) && suits(&request.model, &each.model));
        let hint = "there is no such model; offer it with `TestHost::builder().model(…)`";
        found.ok_or_else(|| ServiceError::new("model_not_found", hint))
    }
}
