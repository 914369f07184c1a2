# The presets of `writ agent`. writ.yaml's `agents` takes the same entries, and docs/agents.md explains the keys.
#
# Each preset turns off the agent's own permission prompts and its own sandbox, because Writ's sandbox is the
# boundary. It also turns off updates and telemetry, which the network rules would block.

claude:
  package: "@anthropic-ai/claude-code"
  # The package's install script puts the native program in place. Install scripts are off for all other packages.
  setup: node "$(npm root -g)/@anthropic-ai/claude-code/install.cjs"
  command: [claude]
  allow: [anthropic:read]
  env:
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    DISABLE_INSTALLATION_CHECKS: "1"
  files:
    .claude.json: |
      {
        "hasCompletedOnboarding": true,
        "hasSeenAutoDefaultNudge": true,
        "customApiKeyResponses": { "approved": ["writ-placeholder"], "rejected": [] },
        "projects": { "/workspace": { "hasTrustDialogAccepted": true } }
      }
    .claude/settings.json: |
      { "permissions": { "defaultMode": "bypassPermissions" }, "skipDangerousModePermissionPrompt": true }

codex:
  package: "@openai/codex"
  command: [codex]
  allow: [openai:read]
  files:
    .codex/config.toml: |
      model_provider = "openai-https"
      approval_policy = "never"
      sandbox_mode = "danger-full-access"
      check_for_update_on_startup = false

      # The built-in provider wants a login, and prefers a WebSocket, which Writ counts as a write.
      [model_providers.openai-https]
      name = "OpenAI"
      base_url = "https://api.openai.com/v1"
      env_key = "OPENAI_API_KEY"
      wire_api = "responses"

      [projects."/workspace"]
      trust_level = "trusted"

      # Plugins are fetched from GitHub and ChatGPT at each start.
      [features]
      plugins = false

      [tui]
      show_tooltips = false

      [analytics]
      enabled = false

gemini:
  package: "@google/gemini-cli"
  command: [gemini]
  allow: [gemini:read]
  env:
    GEMINI_CLI_TRUST_WORKSPACE: "true"
  files:
    .gemini/settings.json: |
      {
        "security": { "auth": { "selectedType": "gemini-api-key" } },
        "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
        "privacy": { "usageStatisticsEnabled": false }
      }
    .gemini/policies/writ.toml: |
      [[rule]]
      toolName = "*"
      decision = "allow"
      priority = 100
      modes = ["default", "autoEdit"]
      allowRedirection = true
      allowCommandSubstitution = true
