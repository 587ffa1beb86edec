openapi: 3.1.0
info:
  title: profd
  version: "1"
  license: {name: MIT, identifier: MIT}
  description: |
    The same API is served on profd's Unix socket, which needs no token, and on TCP. A query's
    parameters are profctl's options without the dashes. An empty value counts as none. Amounts are
    in the answer's `unit`, and rates in that unit per second: for CPU time, CPUs used.
servers: [{url: "http://127.0.0.1:7763"}]
security: [{bearer: []}, {basic: []}]

paths:
  /:
    get:
      summary: The web page
      parameters:
        - {name: login, in: query, description: A login link's code, schema: {type: string}}
      responses:
        "200": &page {description: The page, content: {text/html: {}}}
        "401": *page
  /healthz:
    get:
      summary: Whether samples are being taken and stored
      security: []
      responses:
        "200": {description: They are, content: {text/plain: {}}}
        default: &plain_refusal {description: One line that says why not, content: {text/plain: {}}}
  /metrics:
    get:
      summary: profd's cost, losses, coverage and storage, and CPU by unit
      responses:
        "200": {description: Prometheus' text format, content: {text/plain: {}}}
        default: *plain_refusal
  /debug/pprof/profile:
    get:
      summary: Wait, then return the always-on samples of that time
      description: With a window in place of `seconds`, answers at once. Takes export's parameters.
      parameters:
        - {name: seconds, in: query, schema: {type: number, minimum: 1, maximum: 3600, default: 30}}
        - &window {$ref: "#/components/parameters/window"}
        - &filters {$ref: "#/components/parameters/filters"}
      responses:
        "200": {description: Gzipped pprof, content: {application/octet-stream: {}}}
        default: *plain_refusal
  /api/v1/openapi.yaml:
    get:
      summary: This description
      responses:
        "200": {description: OpenAPI, content: {application/yaml: {}}}
        default: &refusal {$ref: "#/components/responses/refusal"}

  /api/v1/top:
    get:
      summary: The functions, lines or programs that used the most
      parameters:
        - &by {$ref: "#/components/parameters/by"}
        - {name: sort, in: query, schema: {enum: [self, total], default: self}}
        - &limit {$ref: "#/components/parameters/limit"}
        - &names {$ref: "#/components/parameters/names"}
        - *window
        - *filters
        - &source {$ref: "#/components/parameters/source"}
        - &tabular {name: format, in: query, schema: {enum: [json, table, csv], default: json}}
      responses:
        "200":
          description: The rows, largest first
          content:
            application/json: {schema: {$ref: "#/components/schemas/Top"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/ps:
    get:
      summary: The processes that ran
      parameters: [*limit, *window, *filters, *source, *tabular]
      responses:
        "200":
          description: The processes, busiest first
          content:
            application/json: {schema: {$ref: "#/components/schemas/Processes"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/hosts:
    get:
      summary: A fleet's hosts, those that differ from their peers first
      parameters: [*limit, *names, *window, *filters, *source, *tabular]
      responses:
        "200":
          description: The hosts; none unless a fleet is served
          content:
            application/json: {schema: {$ref: "#/components/schemas/Hosts"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/flame:
    get:
      summary: A flame graph
      parameters:
        - *by
        - {name: inverted, in: query, schema: {type: boolean}}
        - &max_nodes {name: max-nodes, in: query, schema: {type: integer}}
        - *names
        - *window
        - *filters
        - *source
        - name: format
          in: query
          schema: {enum: [json, folded, pprof, svg, html, speedscope], default: json}
      responses:
        "200":
          description: The graph
          headers: &notes {Profd-Note: {$ref: "#/components/headers/note"}}
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/FlameAnswer"
                  - $ref: "#/components/schemas/Speedscope"
            text/plain: {}
            application/octet-stream: {}
            image/svg+xml: {}
            text/html: {}
        default: *refusal
  /api/v1/tree:
    get:
      summary: The call tree or, with `function`, its callers and callees
      parameters:
        - {name: depth, in: query, schema: {type: integer}}
        - {name: min-percent, in: query, schema: {type: number, default: 1}}
        - *by
        - *names
        - *window
        - *filters
        - *source
        - *tabular
      responses:
        "200":
          description: The trees
          content:
            application/json: {schema: {$ref: "#/components/schemas/Trees"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/annotate:
    get:
      summary: Each source line's share of a function, without the source text
      parameters:
        - {name: name, in: query, required: true, example: main, schema: {type: string},
           description: "A function's name or its last part, or else a regular expression"}
        - {name: image, in: query, schema: {type: string}, description: A path or a base name}
        - *names
        - *window
        - *filters
        - *source
        - *tabular
      responses:
        "200":
          description: The lines, by function with the costliest first, then by file and line
          content:
            application/json: {schema: {$ref: "#/components/schemas/Lines"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/timeline:
    get:
      summary: Use over time
      parameters:
        - *by
        - {name: step, in: query, schema: &duration {$ref: "#/components/schemas/Duration"}}
        - {name: points, in: query, schema: {type: integer, default: 120}}
        - *limit
        - *names
        - *window
        - *filters
        - *source
        - *tabular
      responses:
        "200":
          description: A series for each group
          content:
            application/json: {schema: {$ref: "#/components/schemas/Timeline"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/diff:
    get:
      summary: What changed from a baseline, by default the hour before the window
      parameters:
        - {name: fail-above, in: query, description: A percentage, schema: {type: number}}
        - {name: compare, in: query, schema: {enum: [rate, total]}}
        - {name: flame, in: query, description: Add the graph to JSON, schema: {type: boolean}}
        - *max_nodes
        - *limit
        - *names
        - *window
        - *filters
        - $ref: "#/components/parameters/baseline"
        - *source
        - {name: format, in: query, schema: {enum: [json, table, csv, svg, html], default: json}}
      responses:
        "200":
          description: The changes beyond sampling noise
          headers:
            Profd-Exit: {description: 3 if `fail-above` was passed, schema: {type: integer}}
          content:
            application/json: {schema: {$ref: "#/components/schemas/Diff"}}
            text/plain: {}
            text/csv: {}
            image/svg+xml: {}
            text/html: {}
        default: *refusal
  /api/v1/export:
    get:
      summary: The stacks, for another tool
      parameters:
        - *by
        - *names
        - *window
        - *filters
        - *source
        - name: format
          in: query
          schema: {enum: [json, table, csv, folded, pprof, svg, html, speedscope], default: json}
      responses:
        "200":
          description: The stacks
          headers: *notes
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Stacks"
                  - $ref: "#/components/schemas/Speedscope"
            text/plain: {}
            text/csv: {}
            application/octet-stream: {}
            image/svg+xml: {}
            text/html: {}
        default: *refusal
  /api/v1/sql:
    get:
      summary: One read-only statement over the table `samples`
      parameters:
        - {name: query, in: query, required: true, schema: {type: string}, example: SELECT 1}
        - *names
        - *window
        - *filters
        - *source
        - *tabular
      responses:
        "200":
          description: Its rows
          content:
            application/json: {schema: {$ref: "#/components/schemas/SqlRows"}}
            text/plain: {}
            text/csv: {}
        default: *refusal
  /api/v1/values:
    get:
      summary: The values that each filter can take
      parameters:
        - *window
        - *filters
        - *source
        - &json_only {name: format, in: query, schema: {enum: [json]}}
      responses:
        "200":
          description: For each field, busiest first
          content: {application/json: {schema: {$ref: "#/components/schemas/Values"}}}
        default: *refusal
  /api/v1/doctor:
    get:
      summary: What was lost, cut or unnamed, and how to mend it
      parameters: [*limit, *window, *filters, *source, *json_only]
      responses:
        "200":
          description: The findings, largest first
          content: {application/json: {schema: {$ref: "#/components/schemas/Findings"}}}
        default: *refusal
  /api/v1/backup:
    get:
      summary: A consistent copy of the history
      parameters: [*source, {name: format, in: query, schema: {enum: [db]}}]
      responses:
        "200": {description: The copy, content: {application/vnd.sqlite3: {}}}
        default: *refusal

  /api/v1/status:
    get:
      summary: What profd is doing, and what it costs
      responses:
        "200":
          description: Times are nanoseconds since the epoch
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: *refusal
  /api/v1/login:
    post:
      summary: Make a link that logs one browser in
      responses:
        "200":
          description: The link, and how long it lasts
          content:
            application/json:
              schema:
                type: object
                required: [url, seconds]
                properties: {url: &text {type: string}, seconds: &whole {type: integer}}
        default: *refusal
  /api/v1/snapshot:
    post:
      summary: Sample one process, unit or cgroup at a high rate
      description: |
        Answers when it ends; closing the connection cancels it. Parameters may be sent as a form.
        With json, table or csv it also takes top's parameters, and with other formats export's.
      parameters:
        - {name: pid, in: query, schema: *whole}
        - {name: unit, in: query, schema: *text}
        - {name: cgroup, in: query, schema: *text}
        - {name: duration, in: query, description: 10s by default, schema: *duration}
        - {name: frequency, in: query, schema: {type: integer, default: 999}}
        - {name: event, in: query, schema: {type: array, items: {enum: [cpu-clock, off-cpu, wall]}}}
        - {name: id, in: query, description: A name for snapshot/stop, schema: *text}
        - {name: keep, in: query, description: In place of a format, schema: {const: true}}
        - name: format
          in: query
          schema: {enum: [json, db, table, csv, folded, pprof, svg, html, speedscope], default: json}
      responses:
        "200":
          description: The profile or, with `keep`, the `recording` that queries take for an hour
          headers: *notes
          content:
            application/json:
              schema:
                oneOf:
                  - $ref: "#/components/schemas/Top"
                  - $ref: "#/components/schemas/Speedscope"
                  - type: object
                    required: [recording, notes]
                    properties: {recording: *text, notes: &texts {type: array, items: *text}}
            application/vnd.sqlite3: {}
            application/octet-stream: {}
            text/plain: {}
            text/csv: {}
            image/svg+xml: {}
            text/html: {}
        default: *refusal
  /api/v1/snapshot/stop:
    post:
      summary: End a snapshot now, so that it answers with what it has
      parameters: [{name: id, in: query, required: true, schema: *text}]
      responses: &message
        "200":
          description: What was done
          content:
            application/json:
              schema: {type: object, required: [message], properties: {message: *text}}
        default: *refusal
  /api/v1/pause:
    post:
      summary: Stop sampling (on the socket only)
      parameters: [&for {name: duration, in: query, description: Then undo it, schema: *duration}]
      responses: *message
  /api/v1/resume:
    post: {summary: Sample again (on the socket only), responses: *message}
  /api/v1/set:
    post:
      summary: Change a setting (on the socket only)
      parameters:
        - {name: key, in: query, required: true, schema: *text, example: frequency}
        - {name: value, in: query, required: true, schema: *text, example: "99"}
        - *for
      responses: *message
  /api/v1/reload:
    post: {summary: Reread profd.conf (on the socket only), responses: *message}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: The token is the password.}
  headers:
    note: {description: "One for each note, percent-encoded", schema: *text}
  responses:
    refusal:
      description: 400 for a bad parameter, 401 and 403 for access, 503 for a limit
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: *text, parameter: *text}}

  parameters:
    by:
      name: by
      in: query
      description: |
        Fields to group by, separated by commas: pid, comm, exe, build-id, thread, tid, user, unit,
        container, pod, namespace, cpu; for timeline also function; for top also line and image.
      schema: *text
    limit: {name: limit, in: query, description: The most rows; 0 for all, schema: *whole}
    names: {name: names, in: query, schema: {enum: [short, full], default: short}}
    # Each property of these four is a parameter of its own.
    source:
      name: source
      in: query
      explode: true
      schema:
        type: object
        properties:
          tz: {type: string, default: UTC, examples: [Europe/Berlin, "+02:00"]}
          recording: {type: string, description: A kept snapshot in place of the history}
    window:
      name: window
      in: query
      explode: true
      description: By default the last five minutes, or all of a recording. `at` alone is a minute.
      schema:
        type: object
        properties:
          at: &time {$ref: "#/components/schemas/Time"}
          duration: *duration
          since: *time
          until: *time
    filters:
      name: filters
      in: query
      explode: true
      description: |
        Fields intersect, and a repeated field gives alternatives. * and ? are wildcards, but
        `function` is a regular expression.
      schema:
        type: object
        properties: {pid: *text, comm: *text, exe: *text, build-id: *text, thread: *text,
                     user: *text, unit: *text, container: *text, pod: *text, namespace: *text,
                     cpu: *text, function: *text, event: *text, host-name: *text, label: *text}
    baseline:
      name: baseline
      in: query
      explode: true
      schema:
        type: object
        properties: {base-at: *time, base-duration: *duration, base-since: *time, base-until: *time,
                     base-pid: *text, base-comm: *text, base-exe: *text, base-build-id: *text,
                     base-thread: *text, base-user: *text, base-unit: *text, base-container: *text,
                     base-pod: *text, base-namespace: *text, base-cpu: *text, base-function: *text,
                     base-event: *text, base-host-name: *text, base-label: *text}

  schemas:
    Time: {type: string, examples: ["14:00", yesterday 2pm, "2027-01-03T14:00:00Z", "@0", now, 5m]}
    Duration: {type: string, examples: [90s, 1h30m]}
    Kind: {enum: [native, kernel, jit, interpreted, unnamed, process, truncated]}
    Span:
      type: object
      required: [since, until, seconds]
      properties:
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
        seconds: &number {type: number}
        recorded_seconds: *number
        resolution_seconds: *number
    Answer:
      type: object
      required: [window, asked, history, event, events, unit, total, rate, samples, coverage]
      properties:
        window: {$ref: "#/components/schemas/Span", description: What is really covered}
        asked: {$ref: "#/components/schemas/Span"}
        history: {oneOf: [{$ref: "#/components/schemas/Span"}, {type: "null"}]}
        event: *text
        events: *texts
        unit: {enum: [seconds, count]}
        total: *number
        rate: *number
        samples: *whole
        coverage: &coverage
          type: object
          description: Shares from 0 to 1; `sampled` is of the kernel's own count.
          properties:
            sampled: &number_or_null {type: [number, "null"]}
            lost: *number
            cut: *number
            unnamed: *number_or_null
            burst: {type: number, description: "Of the time: sampled faster, in bursts"}
            slowed: {type: number, description: "Of the time: sampled slower, to keep to a budget"}
            sheddings: {type: integer, description: Times that caches were emptied to save memory}
        notes: *texts
        empty: {type: string, description: Why there are no samples}
    Labels:
      type: object
      description: The fields that were grouped by.
      properties: {pid: &id {type: [integer, "null"]}, tid: *id, cpu: *id, comm: *text, exe: *text,
                   build_id: *text, thread: *text, user: *text, unit: *text, container: *text,
                   pod: *text, namespace: *text, host: *text, label: *text}
    Top:
      allOf: &answer [{$ref: "#/components/schemas/Answer"}]
      required: [by, rows, row_count]
      properties:
        by: *text
        row_count: *whole
        rows:
          type: array
          items:
            allOf: &labels [{$ref: "#/components/schemas/Labels"}]
            required: [name, self, total]
            properties: {name: *text, self: *number, total: *number, self_rate: *number,
                         total_rate: *number, self_percent: *number, total_percent: *number,
                         kind: &kind {$ref: "#/components/schemas/Kind"}, image: *text, file: *text,
                         function: *text, line: *whole}
    Lines:
      allOf: *answer
      required: [rows]
      properties:
        rows:
          type: array
          items:
            properties: {function: *text, image: *text, function_percent: *number,
                         start_line: *whole, file: *text, line: *whole, total: *number,
                         self: *number, percent: *number, self_percent: *number}
    Processes:
      allOf: *answer
      required: [rows, row_count]
      properties:
        row_count: *whole
        rows:
          type: array
          items: {allOf: *labels, properties: {total: *number, rate: *number, percent: *number}}
    Hosts:
      allOf: *answer
      required: [rows, row_count]
      properties:
        row_count: *whole
        rows:
          type: array
          items:
            properties: {host: *text, recorded_seconds: *number, rate: *number,
                         median_rate: *number, excess_rate: *number, function: *text}
    Stacks:
      allOf: *answer
      required: [rows]
      properties:
        rows:
          type: array
          items: {allOf: *labels, properties: {stack: *text, samples: *whole, total: *number}}
    Flame:
      type: object
      description: |
        A call tree in preorder, a column for each property of its nodes. Node 0 is the root. `name`
        indexes `names` and `kinds`. Totals times `scale` are in the answer's unit.
      required: [names, kinds, scale, name, depth, total]
      properties:
        names: *texts
        kinds: {type: array, items: *kind}
        scale: *number
        name: &wholes {type: array, items: *whole}
        depth: *wholes
        total: *wholes
        base_total: *wholes
    FlameAnswer:
      allOf: *answer
      required: [flame]
      properties: {flame: &flame {$ref: "#/components/schemas/Flame"}}
    Speedscope:
      type: object
      description: In speedscope's own file format.
      required: [shared, profiles]
    Node:
      type: object
      required: [name, kind, total, children]
      properties:
        name: *text
        kind: *kind
        total: *number
        self: *number_or_null
        rate: *number
        percent: *number
        children: {type: array, items: &node {$ref: "#/components/schemas/Node"}}
    Trees: {allOf: *answer, properties: {callers: *node, callees: *node}}
    Timeline:
      allOf: *answer
      required: [start, step, recorded, burst, slowed, sheddings, series]
      properties:
        by: *text
        recording: &flag {type: boolean}
        start: {type: number, description: Seconds since the epoch}
        step: {type: number, description: Seconds}
        recorded: {type: array, items: *number, description: Seconds in each step; 0 is a gap}
        burst: {type: array, items: *number, description: Seconds of each step sampled faster}
        slowed: {type: array, items: *number, description: Seconds of each step sampled slower}
        sheddings: {type: array, items: *whole, description: Times that caches were emptied}
        series:
          type: array
          items:
            type: object
            properties: {name: *text, total: *number, rates: {type: array, items: *number_or_null}}
    Diff:
      allOf: *answer
      required: [base, rows, programs, change_rate]
      properties:
        base: {$ref: "#/components/schemas/Answer"}
        compared: {enum: [rate, total]}
        change_rate: *number
        failed: *flag
        flame: *flame
        rows:
          type: array
          items:
            type: object
            properties: {name: *text, kind: *kind, comm: *text, stack: *texts, places: *whole,
                         own_code: *flag, base_rate: *number, rate: *number, change_rate: *number,
                         noise_rate: *number, base_total: *number, total: *number,
                         change_total: *number}
        programs:
          type: array
          items: {type: object, properties: {comm: *text, change: *text, text: *text}}
    SqlRows:
      type: object
      required: [columns, rows, coverage]
      properties:
        coverage: *coverage
        columns: *texts
        rows: {type: array, items: {type: object}}
        notes: *texts
        empty: *text
    Values:
      allOf: *answer
      required: [values]
      properties: {values: {type: object, additionalProperties: *texts}}
    Findings:
      allOf: *answer
      required: [findings]
      properties:
        finding_count: *whole
        findings:
          type: array
          items:
            type: object
            required: [kind, share, subject, cause]
            properties: {kind: *text, share: *number, stack_share: *number, subject: *text,
                         cause: *text, remedy: *text, command: *text, build_id: *text,
                         package: *text}
    Status:
      type: object
      required: [version, state, host, http]
      properties:
        version: *text
        state: {enum: [sampling, paused, file]}
        file: *text
        host: *text
        http: {type: object, properties: {listen: *text, url: *text, error: *text}}
        pid: *whole
        started: *whole
        until: {type: integer, description: When a timed pause or set ends}
        capture: {enum: [bpf, perf]}
        capture_reason: *text
        missing_capabilities: *text
        frequency: *whole
        events: *texts
        cpus: *whole
        cgroup: *text
        counters:
          type: object
          properties: {samples: *whole, lost: *whole, cut: *whole, lost_records: *whole,
                       bursts: *whole, slowdowns: *whole, sheddings: *whole}
        rate: {enum: [usual, burst, slowed], description: Why the frequency is what it is}
        budgets:
          type: object
          description: 0 stands for no budget
          properties: {cpu_percent: {type: number}, memory_bytes: *whole, bursts: {type: boolean}}
        cost: {type: object, properties: {cpu_ns: *whole, memory_bytes: *whole}}
        controls:
          type: array
          items: {type: object, properties: {time: *whole, command: *text, by: *text}}
        fleet:
          type: object
          properties: {url: *text, host: *text, lag: *whole, backlog: *whole, pushed_until: *whole,
                       lost_chunks: *whole, sent_bytes: *whole, error: *text}
        storage:
          type: object
          properties:
            number: *whole
            path: *text
            bytes: *whole
            max_bytes: *whole
            backlog: *whole
            dropped: *whole
            error: *text
            set_aside: *text
            tiers:
              type: array
              items:
                type: object
                properties: {name: *text, bytes: *whole, start: *whole, end: *whole,
                             retention: *whole}
