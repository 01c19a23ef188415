//! Tokens are reserved before a call and settled after it, so concurrency cannot overspend them.

use crate::harness::{
    Answer, Api, Call, Config, Envelope, Gate, Gateway, Provider, Response, Usage,
};

/// Room for ten calls that each reserve [`CAP`] and a short prompt.
const CEILING: u64 = 10_900;
const CAP: u64 = 1000;

#[tokio::test]
async fn fifty_concurrent_calls_stay_within_a_ceiling_that_fits_ten() {
    let (responses, used) = fifty_calls_generating(|cap| cap).await;

    let (served, refused): (Vec<_>, _) = responses.into_iter().partition(|it| it.status == 200);
    assert_eq!(served.len(), 11, "ten calls fit whole, and one more takes what is left");
    for response in refused {
        response.assert_error(400, "tokens_spent");
    }
    assert!((CEILING - 100..=CEILING).contains(&used.tokens()), "{used:?}");
}

#[tokio::test]
async fn no_call_is_refused_for_tokens_that_are_merely_held() {
    let (responses, used) = fifty_calls_generating(|_cap| 5).await;

    for response in responses {
        response.assert_ok();
    }
    assert_eq!(used.counts(), (50, 50, 250));
}

/// Sends fifty calls at once to a provider that holds its answers until the ceiling is reserved.
async fn fifty_calls_generating(output: fn(u64) -> u64) -> (Vec<Response>, Usage) {
    let provider = Provider::healthy();
    let gate = Gate::default();
    let held = gate.clone();
    provider.answer_with(move |request| {
        request.answer().usage(1, output(request.output_cap().unwrap())).reply(false).held(&held)
    });
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let envelope = Envelope::new("run").claim("max_tokens", CEILING).sign();

    let mut calls = gateway.spawn(50, &Call::new(Api::Chat, &envelope).output_cap(CAP));
    provider.called(10).await;
    let status = gateway.status(&envelope).await;
    assert_eq!((status.used.tokens(), status.held.output_tokens), (0, 10 * CAP));
    assert!(calls.try_join_next().is_none(), "a call ended while nothing was spent");
    assert_eq!(provider.calls(), 10);

    gate.open();
    let responses = calls.join_all().await;
    let status = gateway.status(&envelope).await;
    assert_eq!(status.held.counts(), (0, 0, 0));
    (responses, status.used)
}

#[tokio::test]
async fn each_token_ceiling_counts_its_own_side() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;

    for (claim, spent, unrelated) in [
        ("max_input_tokens", (1000, 1), (1, 5000)),
        ("max_output_tokens", (1, 1000), (5000, 1)),
        ("max_tokens", (500, 500), (1, 1)),
    ] {
        let call = Call::new(Api::Chat, &Envelope::new(claim).claim(claim, 1000).sign());
        for (input, output) in [unrelated, spent] {
            provider.once(Answer::new(Api::Chat).usage(input, output).reply(false));
            gateway.send(&call).await.assert_ok();
        }
        gateway.send(&call).await.assert_error(400, "tokens_spent");
    }
    assert_eq!(provider.calls(), 6);
}

#[tokio::test]
async fn a_prompt_larger_than_the_budget_is_never_sent() {
    let provider = Provider::healthy();
    let gateway = Gateway::start(&Config::single(&provider)).await;
    let envelope = Envelope::new("run").claim("max_tokens", 1000).sign();
    let call = Call::new(Api::Responses, &envelope);

    let long = call.clone().set("/input", "many words ".repeat(5000));
    gateway.send(&long).await.assert_error(400, "tokens_spent");

    assert_eq!(provider.calls(), 0);
    assert_eq!(gateway.status(&envelope).await.used, Usage::default());
    gateway.send(&call).await.assert_ok();
}
