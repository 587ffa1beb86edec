/** The shapes of the API's answers, as far as the page reads them. web/openapi.yaml has them all. */

/**
 * @typedef {object} Envelope
 * @property {{since: string, until: string, seconds: number, recorded_seconds: number}} window
 * @property {{since: string, until: string}} asked
 * @property {{since: string, until: string} | null} history
 * @property {string} event
 * @property {string[]} events
 * @property {"seconds" | "count"} unit
 * @property {number} total
 * @property {number} rate
 * @property {number} samples
 * @property {{sampled: number | null, lost: number, cut: number, unnamed: number}} coverage
 * @property {string[]} notes
 * @property {string} [empty]
 */

/**
 * @typedef {object} Flame A call tree in preorder.
 * @property {string[]} names
 * @property {string[]} kinds
 * @property {number} scale
 * @property {number[]} depth
 * @property {number[]} name
 * @property {number[]} total
 * @property {number[]} [base_total]
 */

/**
 * @typedef {object} Change
 * @property {string} name
 * @property {string} kind
 * @property {string} comm
 * @property {string[]} stack
 * @property {number} base_rate
 * @property {number} rate
 * @property {number} change_rate
 */

/**
 * @typedef {Envelope & {flame: Flame, base?: Envelope, rows?: Change[],
 *     programs?: {text: string}[]}} FlameAnswer From `flame`, or from `diff`.
 */

/**
 * @typedef {object} Buckets
 * @property {number} start
 * @property {number} step
 * @property {number[]} recorded
 * @property {number[]} burst
 * @property {number[]} slowed
 * @property {{name: string, total: number, rates: (number | null)[]}[]} series
 * @typedef {Envelope & Buckets} TimelineAnswer
 */

/**
 * @typedef {object} LineRow
 * @property {string} function
 * @property {string} image
 * @property {string} file
 * @property {number} line
 * @property {number} self
 * @property {number} total
 */

/**
 * @typedef {object} Embedded What the document starts from: a server's greeting, or a profile.
 * @property {boolean} [served]
 * @property {string} [session]
 * @property {boolean} [stale_link]
 * @property {boolean} [inverted]
 * @property {FlameAnswer} [flame]
 * @property {FlameAnswer} [diff]
 * @property {TimelineAnswer} [timeline]
 * @property {{rows: LineRow[]}} [lines]
 */

/** @typedef {[number, number]} Span Seconds since the epoch. */
/** @typedef {[string, string][]} Pairs */

export {};
