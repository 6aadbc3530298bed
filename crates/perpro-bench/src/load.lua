-- Sends the requests of `plan`, which is defined above, and checks every answer. The checks go by
-- content, since the gateway adds members and may reorder them.

local heads, expect = plan.heads, plan.expect
local id_digits = #tostring(plan.first_id)
local started = os.time()
local sent = 0
local waiting = {} -- the caller of each request in flight, by id
local answered = {} -- the callers that have had an answer

-- Global, because done() runs in another Lua state and can read only globals.
correct, unanswered_callers = 0, #heads

local function void(reason)
  io.stderr:write(reason, "\n")
  os.exit(1)
end

local function find(body, text, from)
  return body:find(text, from or 1, true)
end

-- Changing only the middle keeps the signature well-formed and below the modulus, so that it
-- takes a whole verification to refuse. The time keeps one run from repeating another's tokens.
local function spoil(head, id)
  local stamp = started .. id
  return head:sub(1, -101 - #stamp) .. stamp .. head:sub(-100)
end

function request()
  local id, caller = tostring(plan.first_id + sent), sent % #heads + 1
  sent = sent + 1
  if expect.check ~= "refusal" then waiting[id] = caller end
  local head = plan.spoil_signatures and spoil(heads[caller], id) or heads[caller]
  return head .. table.concat(plan.body_around_id, id)
end

-- Returns the id of the waiting request that `body` answers, and where it stands.
local function find_id(body)
  local _, last = find(body, '"id":')
  while last do
    local id = body:match("^%d+", last + 1)
    if id and waiting[id] then return id, last + 1 end
    _, last = find(body, '"id":', last)
  end
end

-- Each check of a result returns what is wrong with it, or nothing.
local results = {}

function results.echo(body, id)
  if not find(body, '"result":') or find(body, '"isError":true') then return "not a success" end
  local _, last = find(body, '"text":"' .. id)
  local filler = expect.filler
  if not last or body:sub(last + 1, last + #filler) ~= filler
    or body:byte(last + #filler + 1) ~= 34 then
    return "not the text that was sent"
  end
end

local good_list

function results.list(body, _, id_at)
  -- Reading every list through would make wrk the bottleneck; a copy of a good one is good.
  local without_id = body:sub(1, id_at - 1) .. body:sub(id_at + id_digits)
  if without_id == good_list then return end

  if not find(body, '"result":') then return "not a success" end
  local listed, count = {}, 0
  for name in body:gmatch('"name":"([^"]*)"') do
    if find(name, expect.mark) then listed[name], count = true, count + 1 end
  end
  if count ~= #expect.names then return count .. " tools, not " .. #expect.names end
  for _, name in ipairs(expect.names) do
    if not listed[name] then return name .. " is missing" end
  end
  local _, schemas = body:gsub('"inputSchema":', "")
  if schemas ~= count then return schemas .. " schemas for " .. count .. " tools" end
  good_list = without_id
end

local function check(status, body)
  if expect.check == "refusal" then
    if status ~= 401 or body ~= "" then return "not a 401 with an empty body" end
    -- A refusal names no request, so assume the order of sending.
    unanswered_callers = math.max(unanswered_callers - 1, 0)
    return
  end
  if status ~= 200 then return "not a 200" end
  local id, id_at = find_id(body)
  if not id then return "not the id of a waiting request" end
  local caller = waiting[id]
  waiting[id] = nil
  if not answered[caller] then
    answered[caller], unanswered_callers = true, unanswered_callers - 1
  end
  return results[expect.check](body, id, id_at)
end

function response(status, _, body)
  body = body or ""
  local fault = check(status, body)
  if fault then
    local shown = #body > 2000 and body:sub(1, 1500) .. " [...] " .. body:sub(-500) or body
    void(("wrong answer (%s) after %d correct: HTTP %d, %d bytes\n%s")
      :format(fault, correct, status, #body, shown))
  end
  correct = correct + 1
end

local thread

function setup(only_thread)
  thread = only_thread
end

function done(summary, latency)
  local e = summary.errors
  if e.connect + e.read + e.write + e.timeout > 0 then
    void(("socket errors: connect %d, read %d, write %d, timeout %d")
      :format(e.connect, e.read, e.write, e.timeout))
  end
  print(('{"correct":%d,"unanswered_callers":%d,"duration_us":%d,"median_latency_us":%d}'):format(
    thread:get("correct"), thread:get("unanswered_callers"), summary.duration,
    latency:percentile(50)))
end
