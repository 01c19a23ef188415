//! `fuseline keys`, `tenants`, `usage` and `audit`.

use serde_json::Value;

use super::*;

#[tokio::test]
async fn a_key_is_made_used_reported_on_and_revoked_from_the_command_line() {
    let settings = "tenants.search = { max_usd = 5, period = 'month' }
        admin.tokens = [{ name = 'lead', token_env = 'FUSELINE_ADMIN_TOKEN', role = 'admin' }]";
    let company = Company::start_with(None, settings, |home| {
        home.env("FUSELINE_ADMIN_TOKEN", "the-token-of-the-lead")
    })
    .await;
    let run = async |line: &str| company.nodes[0].operator().run(line).await;
    let words =
        async |line: &str| Vec::from_iter(run(line).await.success().split_whitespace()).join(" ");

    let key = words(
        "keys create --name bot --tenant search --max-usd $2 --period month --run {\"max_usd\":1}",
    )
    .await;
    company.send(&call(&key)).await.assert_ok();

    let id = &key[3..15];
    assert!(
        words("keys").await.contains(&format!("{id} bot search active $0.10 of $2.00 $0.00 month"))
    );
    assert!(words(&format!("keys grant {id} --usd 1")).await.contains("$0.10 of $3.00"));
    assert!(
        words("tenants grant search --usd 2.50").await.contains("search active $0.10 of $7.50")
    );
    assert_eq!(words("tenants").await, words("tenants search").await);
    let usage = words("usage --from 2020-01-01 --group-by key,model").await;
    assert!(
        usage.ends_with(&format!(
            "{id} bot {MODEL} 1 10 0 0 1000 $0.10 0 $0.00 Total 1 10 0 0 1000 $0.10 0 $0.00"
        )),
        "{usage}"
    );
    assert!(
        words("usage --from 2020-01-01 --format csv")
            .await
            .ends_with(" search,1,10,0,0,1000,0.10,0,0.00")
    );
    assert!(
        run("usage --from soon --format csv").await.failure().contains("`from` must be a date")
    );
    assert!(words(&format!("keys revoke {key}")).await.contains("revoked"));
    assert!(words("audit").await.contains(&format!("lead key.revoke {id} name=\"bot\"")));
    for (command, list) in
        [("keys", "keys"), ("tenants", "tenants"), ("usage", "rows"), ("audit", "events")]
    {
        let printed: Value =
            serde_json::from_str(run(&format!("{command} --json")).await.success()).unwrap();
        assert_eq!(printed[list], company.get(&format!("/{command}")).await[list]);
    }
}

#[tokio::test]
async fn a_command_that_does_not_help_says_what_would() {
    let with_token = |home: Home| home.env("FUSELINE_ADMIN_TOKEN", ADMIN);
    let company = Company::start_with(None, "tenants.search.max_usd = 0.1", with_token).await;
    let operator = company.nodes[0].operator();
    let says = async |line: &str, expected: &str| {
        let outcome = operator.run(line).await;
        assert!(outcome.success().contains(expected), "{line}: {}", outcome.success());
    };
    let (_, key) = company.key(json!({})).await;
    company.send(&call_as(&key, "run")).await.assert_ok();
    let refusal =
        company.send(&call_as(&key, "run")).await.assert_error(400, "tenant_budget_spent");
    let ticket = text(&company.get("/tickets").await["tickets"][0]["id"]);

    assert!(refusal.contains("fuseline tenants grant"), "{refusal}");
    says("tickets", "fuseline tenants grant search --usd ").await;
    says(&format!("tickets approve {ticket} --usd 1"), "does not raise the budget").await;
    says("grant search/run --usd 1", "To let it continue, run: fuseline tenants grant").await;
    says("kill search/run", "killed").await;
    says("grant search/run --usd 1", "No grant undoes a kill").await;
    for (tenant, is_noted) in [("search", false), ("serach", true)] {
        let made = operator.run(&format!("keys create --name bot --tenant {tenant}")).await;
        assert_eq!(made.stderr.contains("has no budget"), is_noted, "{}", made.stderr);
    }
}
