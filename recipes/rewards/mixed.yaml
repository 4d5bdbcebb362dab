# Math, code and QA in one run, by rules alone:
#   reward-managers score recipes/rewards/mixed.jsonl --config recipes/rewards/mixed.yaml
reward:
  reward_kwargs:
    verifiers:
      # Every source that no other key names: its built-in verifier, and 0.1 more for thinking first.
      "*":
        parts:
          task: builtin
          format: {type: format, weight: 0.1}
        cutoff_penalty: 0.5

      # Graded like a built-in source.
      school_*: openai/gsm8k

      katas: {type: code, all_or_nothing: true}

      # Word overlap, but nothing at all for a response of the wrong form.
      trivia:
        parts:
          overlap: {type: qa, match: f1}
          format: {type: format, answer: tags, gate: true}

      # Each sample's ground truth says which of the two checks it gets.
      quiz:
        parts:
          number: {type: math, ground_truth: number, optional: true}
          fact: {type: qa, ground_truth: fact, optional: true}
