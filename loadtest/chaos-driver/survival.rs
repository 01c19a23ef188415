//! How many ten-step workflows finish while 30% of the primary's calls fail.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::call::{Call, crowd};
use crate::judge::Verdict;
use crate::report::Report;
use crate::stack::{FAULTS, Stack};

pub async fn run(binary: &Path, workflows: usize, seed: u64, report: &mut Report) -> Result<()> {
    println!("{workflows} workflows of {STEPS} steps, with 30% of the primary's calls failing");
    // An open breaker would spare most steps the primary, and flatter the figure.
    let never_opens = "failures = 1000000\nmin_calls = 1000000";
    let stack = Stack::start(binary, "500ms", never_opens, false).await?;
    stack.script([(&FAULTS, 0.3), (&[], 0.0)], seed).await?;
    let count =
        |endings: &[Verdict], verdict| endings.iter().filter(|end| **end == verdict).count();
    let percent = |count: usize| count as f64 * 100.0 / workflows as f64;

    let endings = run_workflows(&stack, Way::Gateway, workflows, seed).await?;
    let (complete, broken) = (count(&endings, Verdict::Complete), count(&endings, Verdict::Broken));
    let finding = format!("with the gateway: {:.2}% complete, {broken} broken", percent(complete));
    report.check(complete * 1_000 >= workflows * 999 && broken == 0, finding);
    let stats = stack.simulator_stats().await?;
    let (primary, fallback) = (&stats[0]["calls"], &stats[1]["calls"]);
    println!("          attempts: {primary} at the primary, {fallback} at the fallback");

    // This is also the control: the faults must bite, and the judge must see them.
    let endings = run_workflows(&stack, Way::Direct, workflows, seed).await?;
    let (complete, broken) = (count(&endings, Verdict::Complete), count(&endings, Verdict::Broken));
    let finding = format!("without it: {:.2}% complete, {broken} broken", percent(complete));
    report.check(percent(complete) < 15.0 && broken > 0, finding);
    Ok(())
}

#[derive(Clone, Copy)]
enum Way {
    Gateway,
    Direct,
}

/// Each workflow's last verdict. It stops at the first step that is not complete.
async fn run_workflows(
    stack: &Arc<Stack>,
    way: Way,
    workflows: usize,
    seed: u64,
) -> Result<Vec<Verdict>> {
    let stack = stack.clone();
    crowd(workflows, move |workflow| {
        let stack = stack.clone();
        async move {
            for step in 0..STEPS {
                let call = Call::draw(seed + (workflow * STEPS + step) as u64).staying();
                let reply = match way {
                    Way::Gateway => stack.call(Call { whole: true, ..call }, workflow).await?,
                    Way::Direct => {
                        let timeout = Duration::from_secs(2);
                        stack.call_primary_directly(Call { timeout, ..call }).await?
                    }
                };
                if reply.verdict != Verdict::Complete {
                    return Ok(reply.verdict);
                }
            }
            Ok(Verdict::Complete)
        }
    })
    .await
}

const STEPS: usize = 10;
