# Runs an agent under a budget, and shows what it spent on the job's page. Copy this file to
# .github/workflows/. docs/guides/ci.md explains it.
name: Agent

on: workflow_dispatch

permissions:
  contents: read

jobs:
  agent:
    runs-on: ubuntu-24.04
    outputs:
      usd: ${{ steps.cost.outputs.usd }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install Fuseline
        run: pipx install tools/fuseline-*.whl

      - name: Run the agent
        # A ceiling refuses model calls. It does not end an agent that hangs.
        timeout-minutes: 30
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        # With `exec`, the signal that cancels a step reaches Fuseline and not only the shell.
        run: |
          exec fuseline run --max-usd 2 --report "$RUNNER_TEMP/fuseline.json" -- python3 agent.py

      - name: Write the job summary
        if: always()
        run: |
          if [ -s "$RUNNER_TEMP/fuseline.json" ]; then
            fuseline runs --markdown
          else
            echo "The run left no report. The job's log says why."
          fi >>"$GITHUB_STEP_SUMMARY"

      - name: Pass the cost on to later jobs
        id: cost
        if: always()
        shell: python
        run: |
          import json, os, pathlib

          file = pathlib.Path(os.environ["RUNNER_TEMP"], "fuseline.json")
          report = json.loads(file.read_text()) if file.exists() else {}
          # Without an exit code, Fuseline was killed before it could write the cost.
          if report.get("exit_code") is not None:
              with open(os.environ["GITHUB_OUTPUT"], "a") as outputs:
                  print(f"usd={report['used']['usd']:.6f}", file=outputs)
              if report["stopped_by"]:
                  print(f"::error::A limit stopped the agent: {report['stopped_by']['reason']}")
