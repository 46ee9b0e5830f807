/** Holds whoever calls `pass` until `open`. */
export function gate() {
  let arrive
  let open
  const reached = new Promise((resolve) => {
    arrive = resolve
  })
  const opened = new Promise((resolve) => {
    open = resolve
  })
  async function pass(value?) {
    arrive()
    await opened
    return value
  }
  return { reached, pass, open }
}
