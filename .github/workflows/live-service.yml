name: live service

on:
  schedule:
    - cron: "17 5 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install -e ".[test]"
      - name: Check what cc-dagster assumes of Common Crawl
        shell: bash # with pipefail
        env:
          CHECK_REAL_COMMON_CRAWL: "1"
          CC_DAGSTER_CONTACT: ${{ github.server_url }}/${{ github.repository }}
        run: python -m pytest -q -n0 cc_dagster_tests/live/check_service.py | tee -a "$GITHUB_STEP_SUMMARY"
