"""The math verifier.

It decides by the cheapest step that can:

- Equal strings, plain numbers and simple fractions, in linear time.
- Parsing and evaluation in the caller's process, within 2,000 characters, 40 levels of nesting, numbers of 65,536 bits
  (8,192 beside an irrational one) and a budget of operations. Values too large to compute are compared by their form.
- Math-Verify in a killable worker, where the ground truth has an integral, sum, product, limit, partial derivative or
  determinant: 1 s of CPU for the answer, 5 s for the ground truth, and 1 GiB.

An answer beyond these bounds is wrong and no failure, so that costly answers cannot stop a run. A ground truth beyond
them is an error. The parser is our own because SymPy's work cannot be bounded in the caller's process, and Math-Verify
takes many times the CPU.
"""
