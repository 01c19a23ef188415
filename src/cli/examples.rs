//! What `--help` ends with, for each command.

pub const FUSELINE: &str = "\
Examples:
  fuseline demo
  fuseline run --max-iterations 20 --max-usd 2 -- python agent.py
  fuseline serve --config /etc/fuseline/gateway.toml

`fuseline help COMMAND` has examples for that command.";

pub const SERVE: &str = "\
Examples:
  fuseline serve
  fuseline serve --config /etc/fuseline/gateway.toml

The file is reloaded when it changes. FUSELINE_LOG sets the log level.";

pub const CHECK: &str = "\
Examples:
  fuseline check
  fuseline check --config next.toml";

pub const IMPORT: &str = "\
Examples:
  fuseline import litellm config.yaml";

pub const IMPORT_LITELLM: &str = "\
Examples:
  fuseline import litellm config.yaml
  fuseline import litellm config.yaml --out next.toml
  fuseline import litellm config.yaml --out -

It never overwrites a file, and never copies a key. The report goes to standard error.";

pub const SCHEMA: &str = "\
Examples:
  fuseline schema > gateway.schema.json

Then make `#:schema ./gateway.schema.json` the first line of gateway.toml.";

pub const KEYGEN: &str = "\
Examples:
  fuseline keygen
  fuseline keygen --alg EdDSA --out k1";

pub const MINT: &str = "\
Examples:
  fuseline mint --workflow report-42 --max-iterations 20 --max-usd 2
  fuseline mint --tenant acme --max-tokens 500000 --ttl 15m --tools 'Read,Grep,get_*'
  fuseline mint --workflow refund-7 --max-iterations 10 --on-exhausted ask --impact payment

An agent sends the envelope in place of its API key.";

pub const INSPECT: &str = "\
Examples:
  fuseline inspect \"$ENVELOPE\"
  fuseline inspect < envelope.jwt

It exits with 1 unless the gateway would accept the envelope now.";

pub const STATUS: &str = "\
Examples:
  fuseline status
  fuseline status report-42
  fuseline status --tenant acme --json";

pub const KILL: &str = "\
Examples:
  fuseline kill report-42
  fuseline kill acme/report-42 --admin http://127.0.0.1:8801

A kill is final: a new envelope for the same id is refused too.";

pub const GRANT: &str = "\
Examples:
  fuseline grant report-42 --iterations 5
  fuseline grant acme/report-42 --tokens 100000 --usd 1.50";

pub const RESET: &str = "\
Examples:
  fuseline reset openai
  fuseline reset services/prices --json";

pub const TICKETS: &str = "\
Examples:
  fuseline tickets
  fuseline tickets approve \"$TICKET\" --iterations 5
  fuseline tickets deny \"$TICKET\"";

pub const TICKETS_LIST: &str = "\
Examples:
  fuseline tickets list
  fuseline tickets list --all --json";

pub const TICKETS_APPROVE: &str = "\
Examples:
  fuseline tickets approve \"$TICKET\" --iterations 5
  fuseline tickets approve \"$TICKET\" --usd 2";

pub const TICKETS_DENY: &str = "\
Examples:
  fuseline tickets deny \"$TICKET\"";

pub const KEYS: &str = "\
Examples:
  fuseline keys
  fuseline keys create --name wiki-bot --tenant search --max-usd 50 --period month
  fuseline keys revoke c41f09a27be3";

pub const KEYS_LIST: &str = "\
Examples:
  fuseline keys list
  fuseline keys list --tenant search --json";

pub const KEYS_CREATE: &str = "\
Examples:
  fuseline keys create --name wiki-bot --tenant search --max-usd 50 --period month
  fuseline keys create --name agents --tenant search --run '{\"max_usd\": 2}' --workflow-header x-session-id";

pub const KEYS_REVOKE: &str = "\
Examples:
  fuseline keys revoke c41f09a27be3";

pub const KEYS_GRANT: &str = "\
Examples:
  fuseline keys grant c41f09a27be3 --usd 20";

pub const TENANTS: &str = "\
Examples:
  fuseline tenants
  fuseline tenants search --json
  fuseline tenants grant search --usd 100";

pub const TENANTS_GRANT: &str = "\
Examples:
  fuseline tenants grant search --usd 100";

pub const USAGE: &str = "\
Examples:
  fuseline usage
  fuseline usage --from 2030-01-01 --to 2030-01-31 --group-by tenant,model
  fuseline usage --group-by day,key --format csv";

pub const AUDIT: &str = "\
Examples:
  fuseline audit
  fuseline audit --tenant search --json";

pub const BACKUP: &str = "\
Examples:
  fuseline backup monday.backup
  fuseline backup monday.backup --admin http://127.0.0.1:8801

A backup holds no signing key, admin token or decision records.";

pub const RESTORE: &str = "\
Examples:
  fuseline restore monday.backup
  fuseline restore monday.backup --config cluster.toml --merge

Workflows get back what they spent after the backup was taken, and later kills are undone.";

pub const RUN: &str = "\
Examples:
  fuseline run --max-iterations 20 --max-usd 2 -- python agent.py
  fuseline run --max-usd 2 --fallback openai/gpt-4.1 -- claude -p 'Fix the failing test'
  fuseline run --max-usd 5 --report report.json --read-only-tool 'search_*' -- python agent.py
  fuseline run --max-iterations 40 --final-answer -- claude -p 'Fix the failing test'
  fuseline run --max-tokens 2000000 --ttl 30m -- codex exec 'Fix the failing test'

It exits with 3 if a limit stopped the command, and otherwise with the command's own code.";

pub const RUNS: &str = "\
Examples:
  fuseline runs
  fuseline runs run-3f2a9c41d07b
  fuseline runs --json
  fuseline runs --markdown

Runs are kept under $XDG_STATE_HOME/fuseline, or else ~/.local/state/fuseline.";

pub const SIMULATE: &str = "\
Examples:
  fuseline simulate --faults 429 --retry-after 2 --first 20
  fuseline simulate --faults 503,reset,error-event --at either --share 0.3
  fuseline simulate --behaviour loop --tool book_hotel --arguments '{\"city\": \"Oslo\"}'

While it runs, PUT /simulator/script replaces the script and GET /simulator/stats counts the calls.";

pub const DEMO: &str = "\
Examples:
  fuseline demo
  fuseline demo --stay --admin-listen 127.0.0.1:8801";

pub const COMPLETIONS: &str = "\
Examples:
  fuseline completions bash > ~/.local/share/bash-completion/completions/fuseline
  fuseline completions zsh > ~/.zfunc/_fuseline
  fuseline completions fish > ~/.config/fish/completions/fuseline.fish

The folder must exist, and for zsh it must be in $fpath.";

#[cfg(test)]
mod tests {
    use clap::{Command, CommandFactory as _, Parser as _};

    use crate::cli::Cli;

    #[test]
    fn every_command_has_examples_of_itself_that_parse() {
        check(&Cli::command(), &["fuseline"]);
    }

    fn check(command: &Command, path: &[&str]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter(|line| line.starts_with(' ')).collect();
        assert!(!examples.is_empty(), "{path:?} has no examples");
        for example in examples {
            let mut words = shlex::split(example).unwrap();
            words.truncate(words.iter().take_while(|word| *word != "<" && *word != ">").count());
            assert_eq!(words[..path.len()], *path);
            if let Err(error) = Cli::try_parse_from(words) {
                panic!("{example}\n{error}");
            }
        }
        for inner in command.get_subcommands() {
            check(inner, &[path, &[inner.get_name()]].concat());
        }
    }
}
