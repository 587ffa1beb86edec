/** A call tree in flat arrays, in preorder, and what is worked out from it. Node 0 is the root. */
/** @import {Flame} from "./types.js" */
import { hashText } from "./colours.js";

export class Tree {
  /** @param {Flame} flame */
  constructor(flame) {
    const length = flame.depth.length;
    this.flame = flame;
    this.length = length;
    this.names = flame.names;
    this.kinds = flame.kinds;
    this.depth = flame.depth;
    this.name = flame.name;
    this.total = flame.total;
    this.base = flame.base_total;
    this.parent = new Int32Array(length).fill(-1);
    /** The node after each one's last descendant. */
    this.end = new Int32Array(length).fill(length);
    this.left = new Float64Array(length);
    /** In a comparison both windows count, so that what has gone can still be seen. */
    this.width = this.base?.map((base, node) => base + this.total[node]) ?? this.total;
    this.maxDepth = 0;

    const open = [0];
    const nextLeft = [0];
    for (let node = 1; node < length; node++) {
      const depth = this.depth[node];
      for (let closed = this.depth[node - 1]; closed >= depth; closed--) {
        this.end[open[closed]] = node;
      }
      open[depth] = node;
      this.parent[node] = open[depth - 1];
      this.left[node] = nextLeft[depth] = nextLeft[depth - 1];
      nextLeft[depth - 1] += this.width[node];
      if (depth > this.maxDepth) this.maxDepth = depth;
    }
  }

  /** @param {number} node */
  nameOf(node) {
    return this.names[this.name[node]];
  }

  /** @param {number} node */
  kindOf(node) {
    return node === 0 ? "process" : this.kinds[this.name[node]];
  }

  /** @param {number} node */
  children(node) {
    const found = [];
    for (let child = node + 1; child < this.end[node]; child = this.end[child]) found.push(child);
    return found;
  }

  /** @param {number} node */
  selfOf(node) {
    return this.children(node).reduce((rest, child) => rest - this.total[child], this.total[node]);
  }

  /**
   * Each node's value less its children's.
   * @param {ArrayLike<number>} values
   */
  selves(values) {
    const selves = Float64Array.from(values);
    for (let node = 1; node < this.length; node++) selves[this.parent[node]] -= values[node];
    return selves;
  }

  /**
   * The nodes whose name is marked, leaving out those below another.
   * @param {boolean[]} marked By name.
   */
  outermost(marked) {
    const found = [];
    for (let node = 1; node < this.length; node++) {
      if (marked[this.name[node]]) {
        found.push(node);
        node = this.end[node] - 1;
      }
    }
    return found;
  }

  /** @param {string} name */
  markFunction(name) {
    return this.names.map((other, i) => other === name && this.kinds[i] !== "process");
  }

  /**
   * Names a node by its path, so that it is found again in a later answer.
   * @param {number} node
   */
  idOf(node) {
    if (node === 0) return "";
    let path = 0;
    for (let at = this.parent[node]; at > 0; at = this.parent[at]) {
      path = Math.imul(path ^ hashText(this.nameOf(at)), 0x9e3779b1);
    }
    return `${(path >>> 0).toString(36)}.${this.depth[node]}.${this.nameOf(node)}`;
  }

  /**
   * The root if there is no such node.
   * @param {string} id
   */
  find(id) {
    const [, depth, name] = /^\w+\.(\d+)\.(.*)$/s.exec(id) ?? [];
    if (name === undefined) return 0;
    const wanted = Number(depth);
    for (let node = 1; node < this.length; node++) {
      const alike = this.depth[node] === wanted && this.nameOf(node) === name;
      if (alike && this.idOf(node) === id) return node;
    }
    return 0;
  }
}

/** @typedef {{node: number, total: number, base: number}} Strand Part of a stack being followed. */

/**
 * Builds a tree by following strands and joining those that meet the same names.
 * @param {Tree} tree
 * @param {Strand[]} starts
 * @param {(strand: Strand, into: Strand[]) => void} follow
 */
function braid(tree, starts, follow) {
  /** @type {Required<Flame>} */
  const flame = { ...tree.flame, depth: [], name: [], total: [], base_total: [] };
  const pending = [{ depth: 0, name: tree.name[0], strands: starts }];
  for (let group; (group = pending.pop());) {
    let total = 0;
    let base = 0;
    /** @type {Strand[]} */
    const next = group.depth === 0 ? starts : [];
    for (const strand of group.strands) {
      total += strand.total;
      base += strand.base;
      if (group.depth > 0) follow(strand, next);
    }
    flame.depth.push(group.depth);
    flame.name.push(group.name);
    flame.total.push(total);
    flame.base_total.push(base);

    const depth = group.depth + 1;
    if (next.length === 1) {
      pending.push({ depth, name: tree.name[next[0].node], strands: next });
      continue;
    }
    const parts = [...Map.groupBy(next, (strand) => tree.name[strand.node])].map(
      ([name, strands]) => {
        const size = strands.reduce((sum, strand) => sum + strand.total + strand.base, 0);
        return { depth, name, strands, size };
      },
    );
    for (const part of parts.sort((a, b) => a.size - b.size)) pending.push(part);
  }
  return new Tree({ ...flame, base_total: tree.base && flame.base_total });
}

/**
 * The tree as it is shown: merged at one function, upside down, or both.
 * @param {Tree} tree
 * @param {string} focus
 * @param {boolean} inverted
 */
export function reshape(tree, focus, inverted) {
  if (!focus && !inverted) return tree;
  /** @param {number} node */
  const whole = (node) => ({ node, total: tree.total[node], base: tree.base?.[node] ?? 0 });
  let starts = [];
  if (focus) {
    starts = tree.outermost(tree.markFunction(focus)).map(whole);
  } else {
    const total = tree.selves(tree.total);
    const base = tree.base && tree.selves(tree.base);
    for (let node = 1; node < tree.length; node++) {
      const strand = { node, total: total[node], base: Math.max(base?.[node] ?? 0, 0) };
      if (strand.total + strand.base > 0) starts.push(strand);
    }
  }
  return braid(tree, starts, (strand, into) => {
    if (!inverted) {
      for (const child of tree.children(strand.node)) into.push(whole(child));
    } else if (tree.parent[strand.node] > 0) {
      strand.node = tree.parent[strand.node];
      into.push(strand);
    }
  });
}

/** @typedef {{name: string, kind: string, self: number, total: number, base: number}} FunctionRow */

/**
 * Totals by function. A recursive function counts once for each stack.
 * @param {Tree} tree
 * @returns {FunctionRow[]}
 */
export function functionRows(tree) {
  const rows = tree.names.map((name, i) => ({
    name,
    kind: tree.kinds[i],
    self: 0,
    total: 0,
    base: 0,
  }));
  const countedUntil = new Int32Array(rows.length);
  const selves = tree.selves(tree.total);
  for (let node = 1; node < tree.length; node++) {
    const name = tree.name[node];
    rows[name].self += selves[node];
    if (node < countedUntil[name]) continue;
    countedUntil[name] = tree.end[node];
    rows[name].total += tree.total[node];
    rows[name].base += tree.base?.[node] ?? 0;
  }
  return rows.filter((row) => row.kind !== "process" && row.total + row.base > 0);
}

/**
 * Who calls a function and what it calls. Callers add up to its total; so do callees with its self.
 * @param {Tree} tree
 * @param {string} name
 */
export function neighbours(tree, name) {
  const marked = tree.markFunction(name);
  const { name: nameAt, depth, end, total } = tree;
  const [callers, callees] = [0, 1].map(() => new Float64Array(tree.names.length));
  const sums = { self: 0, total: 0, base: 0 };
  /** Along the present path: the name of the callee that is credited, or -1 in the function. */
  const credited = new Int32Array(tree.maxDepth + 1);
  for (const outer of tree.outermost(marked)) {
    sums.self += total[outer];
    sums.total += total[outer];
    sums.base += tree.base?.[outer] ?? 0;
    callers[nameAt[tree.parent[outer]]] += total[outer];
    credited[depth[outer]] = -1;
    for (let node = outer + 1; node < end[outer]; node++) {
      const above = credited[depth[node] - 1];
      const here = marked[nameAt[node]] ? -1 : above < 0 ? nameAt[node] : above;
      credited[depth[node]] = here;
      if (here === above) continue;
      // Either a call leaves the function, or a recursive one takes its share back.
      const moved = above < 0 ? total[node] : -total[node];
      callees[Math.max(here, above)] += moved;
      sums.self -= moved;
    }
  }
  /** @param {Float64Array} totals */
  const ranked = (totals) =>
    [...totals.keys()]
      .filter((i) => totals[i] > 0)
      .map((i) => ({ name: tree.names[i], kind: tree.kinds[i], total: totals[i] }))
      .sort((a, b) => b.total - a.total);
  return { ...sums, callers: ranked(callers), callees: ranked(callees) };
}

/**
 * Tests names against what was typed: as plain text, or as a regular expression, in any case.
 * @param {string} search
 * @returns {(name: string) => boolean}
 */
export function searchTest(search) {
  const plain = search.toLowerCase();
  try {
    const pattern = new RegExp(search, "i");
    return (name) => name.toLowerCase().includes(plain) || pattern.test(name);
  } catch {
    return (name) => name.toLowerCase().includes(plain);
  }
}
