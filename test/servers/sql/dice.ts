/** Seeded choices. */
export function dice(seed: number) {
  let state = Math.imul(seed, 0x9e3779b1) | 1
  function below(limit) {
    state ^= state << 13
    state ^= state >>> 17
    state ^= state << 5
    return (state >>> 0) % limit
  }
  const pick = (choices) => choices[below(choices.length)]
  return {
    below,
    pick,
    choose: (...makers) => pick(makers)(),
    maybe: (oneIn, make) => (below(oneIn) === 0 ? make() : ''),
    some: (most, make) => Array.from({ length: 1 + below(most) }, (_, index) => make(index)),
  }
}
