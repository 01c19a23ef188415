-- Whether an attempt fits: decide.rs and ceiling.rs in src/budget, which say why. They are repeated here
-- so that a reservation takes one round trip however many nodes want the same account.
--
-- A denial is a list of its level, limit, ceiling, amount spent and wait, and then of what is left and needed.

local FLOOR, SMALLEST_CAP, ASSUMED_OUTPUT, DOUBT_DIVISOR, KEY_PARTS = 16384, 16, 4096, 4, 4
local NO_ROOM, UNBOUNDED = -1, math.huge
local DENIAL_LEVEL, DENIAL_LIMIT, DENIAL_LEFT, DENIAL_NEEDED = 1, 2, 6, 7
local LEAVES_HALF, WAITS_FOR_ALL, IGNORES_HOLDS = 1, 2, 3
local CEILING_NAMES = { 'tokens', 'input', 'output', 'usd' }
local FULL, READ_ONLY, NO_TOOLS = 0, 1, 2

local function limits_with_grant(level)
  local terms, granted = level.terms, level.account.granted
  if not granted then return terms end
  local function plus_grant(limit, by) return limit and limit + granted[by] end
  return setmetatable({
    iterations = plus_grant(terms.iterations, 1), read_only_from = plus_grant(terms.read_only_from, 1),
    tokens = plus_grant(terms.tokens, 2), input = plus_grant(terms.input, 2), output = plus_grant(terms.output, 2),
    usd = plus_grant(terms.usd, 3),
  }, { __index = terms })
end

local function has_spent_failures(account, limits)
  return limits.failures and (account.failures or 0) >= max(limits.failures, 1)
end

local function stop(chain, request)
  for at, level in ipairs(chain) do
    local account, limits = level.account, level.limits
    if request.opens and account.looped then return { at - 1, LOOP, 0, 0, -1 } end
    if request.iteration and limits.iterations and iterations(account) >= limits.iterations then
      return { at - 1, ITERATIONS, limits.iterations, iterations(account), -1 }
    end
    if request.iteration and has_spent_failures(account, limits) and now < (account.next_trial or 0) then
      return { at - 1, FAILURES, limits.failures, account.failures, -1 }
    end
  end
  local own = chain[#chain].account
  if request.opens and request.loop_length and not (own.pardoned_at and iterations(own) < own.pardoned_at + request.loop_length) then
    return { #chain - 1, LOOP, 0, 0, -1 }
  end
end

-- `input` is a list of tokens and billionths of a dollar, and `output` is for each choice.
local function spend_of(request, input, output)
  output = min(MAX_AMOUNT, output * request.choices)
  local nanos = min(MAX_AMOUNT, input[2] + ceil(output * request.output_rate / 1e6))
  return { request.iteration and 1 or 0, input[1], output, nanos }
end

local function amount_of(limit, spend)
  if not spend then return 0 end
  if limit == TOKENS then return spend[INPUT] + spend[OUTPUT] end
  return spend[limit == INPUT_TOKENS and INPUT or limit == OUTPUT_TOKENS and OUTPUT or NANOS]
end

-- Also returns the least that a dollar ceiling has unspent.
local function ceilings_of(chain)
  local all, usd_left = {}, nil
  for at, level in ipairs(chain) do
    local account, limits = level.account, level.limits
    local doubter_at = at
    while doubter_at < #chain and chain[doubter_at].is_shared do doubter_at = doubter_at + 1 end
    local doubter = chain[doubter_at]
    for limit = TOKENS, USD do
      local most = limits[CEILING_NAMES[limit - TOKENS + 1]]
      if most then
        local used, doubt = amount_of(limit, account.used), amount_of(limit, doubter.account.doubt)
        local unspent = max(0, most - used)
        local kept = doubter.is_shared and floor(unspent / DOUBT_DIVISOR) or 0
        local left = max(kept, unspent - max(0, doubt - floor(most / DOUBT_DIVISOR)))
        all[#all + 1] = { at = at, limit = limit, most = most, used = used, held = amount_of(limit, account.held), left = left }
        if limit == USD then usd_left = min(usd_left or unspent, unspent) end
      end
    end
  end
  return all, usd_left
end

local function room(ceiling, request, input, budget)
  local rest = budget - (ceiling.limit == USD and min(MAX_AMOUNT, input[2]) or ceiling.limit == OUTPUT_TOKENS and 0 or input[1])
  if rest < 0 then return NO_ROOM end
  if ceiling.limit == INPUT_TOKENS then return UNBOUNDED end
  if ceiling.limit == USD then rest = request.output_rate > 0 and floor(rest * 1e6 / request.output_rate) or MAX_AMOUNT end
  return floor(rest / max(request.choices, 1))
end

-- Returns the most output beside the calls in flight, or else the level to wait at.
local function share(ceiling, chain, request, least)
  local free = max(0, ceiling.left - ceiling.held)
  local all = ceiling.held == 0 and UNBOUNDED or room(ceiling, request, request.most, free)
  if all < least then return nil, ceiling.at - 1 end

  local root = chain[ceiling.at].is_shared and chain[ceiling.at + 1]
  local is_doubted = ceiling.left + ceiling.used < ceiling.most and request.sharing ~= WAITS_FOR_ALL
  local holder = root or chain[ceiling.at]
  local parts = holder.is_shared and holder.account.held[CALLS] + KEY_PARTS or 1
  if not root and request.sharing ~= LEAVES_HALF and not is_doubted then
    return holder.is_shared and max(least, floor(room(ceiling, request, request.most, free) / parts)) or all
  end
  local tree_holds = root and amount_of(ceiling.limit, root.account.held) or 0
  local half = room(ceiling, request, request.most, floor(max(0, free - tree_holds) / 2))
  if half >= least then return max(least, floor(half / parts)) end
  if tree_holds == 0 then return least end
  return nil, ceiling.at
end

-- Returns the output cap, or else a denial, or else the level to wait at.
local function output_cap(chain, ceilings, request)
  local at_best, tightest, bounds_output
  for _, ceiling in ipairs(ceilings) do
    local output = room(ceiling, request, request.least, ceiling.left)
    if not at_best or output < at_best then at_best, tightest = output, ceiling end
    bounds_output = bounds_output or ceiling.limit ~= INPUT_TOKENS
  end
  if not at_best then return end
  local smallest = min(request.output, request.least_output or SMALLEST_CAP)
  if at_best < smallest then
    local needed = amount_of(tightest.limit, spend_of(request, request.least, smallest))
    return nil, { tightest.at - 1, tightest.limit, tightest.most, tightest.used, -1, tightest.left, needed }
  end

  local cap = min(at_best, request.output)
  local recent_output = chain[#chain].account.recent_output or 0
  local least = request.sharing == WAITS_FOR_ALL and cap or min(cap, max(FLOOR, 2 * recent_output))
  for _, ceiling in ipairs(request.sharing == IGNORES_HOLDS and {} or ceilings) do
    local output, busy_at = share(ceiling, chain, request, least)
    if not output then return nil, nil, busy_at end
    cap = min(cap, output)
  end
  return bounds_output and cap or nil
end

-- How long until a rate limiter has room for an amount. It is zero or less if it has now.
local function wait_for(amount, rate, refilled_at)
  return rate and max(0, (refilled_at or 0) - now * 1000) + min(refill_time(amount, rate), MINUTE) - MINUTE or 0
end

local function throttle(chain, request)
  for at, level in ipairs(chain) do
    local limits, account = level.limits, level.account
    local for_request, for_tokens = wait_for(1, limits.rpm, account.requests), wait_for(request.likely[1], limits.tpm, account.tokens)
    if for_tokens > 0 and for_tokens >= for_request then return { at - 1, TPM, limits.tpm, 0, for_tokens } end
    if for_request > 0 then return { at - 1, RPM, limits.rpm, 0, for_request } end
  end
end

-- Returns the same as `output_cap`.
local function fit(chain, ceilings, request)
  local stopped = stop(chain, request)
  if stopped then return nil, stopped end
  local cap, denial, busy_at = output_cap(chain, ceilings, request)
  denial = denial or not busy_at and request.opens and throttle(chain, request) or nil
  return not denial and cap or nil, denial, busy_at
end

-- Returns the tools that tokens and dollars leave a call, and the outermost level that takes any away.
local function wind_down(chain, ceilings, request)
  local narrowest, innermost, low_at = FULL, 0, nil
  for at, level in ipairs(chain) do
    if level.winds_down and request.iteration then innermost = at end
  end
  local call_spend = spend_of(request, request.likely, min(chain[#chain].account.usual_output or 0, request.output))
  for _, ceiling in ipairs(ceilings) do
    if ceiling.at > innermost then break end
    local level, access = chain[ceiling.at], FULL
    local each, loss = amount_of(ceiling.limit, call_spend), ceiling.limit == USD and request.cache_loss or 0
    local left = ceiling.left - each * level.account.held[CALLS]
    left = max(0, left)
    local was_low, second_loss = level.winds_down and level.account.is_low, loss <= 2 * each and loss
    if not was_low and ((level.account.usual_output or 0) == 0 or left < loss - floor(loss / 4)) then
      access = FULL
    elseif max(0, left - loss) < 2 * each + floor(each / 4) then
      access = NO_TOOLS
    elseif was_low and max(0, left - 2 * loss) < 16 * each or second_loss and max(0, left - 2 * loss) < 4 * each then
      access = READ_ONLY
    end
    if access > FULL then narrowest, low_at = max(narrowest, access), low_at or ceiling.at end
  end
  return narrowest, low_at
end

local function tool_access(chain, narrowest)
  for _, level in ipairs(chain) do
    local number, limits = iterations(level.account) + 1, level.limits
    if limits.final_answer and limits.iterations and number >= limits.iterations then return NO_TOOLS end
    if limits.read_only_from and number >= limits.read_only_from then narrowest = max(narrowest, READ_ONLY) end
  end
  return narrowest
end

-- Returns what an attempt with this cap is taken to have cost if its end is never seen, and the
-- count of such endings that this goes by.
local function assume(chain, request, cap)
  local endings = 0
  for at, level in ipairs(chain) do
    if at == #chain or not level.is_shared then endings = max(endings, level.account.unseen_endings or 0) end
  end
  local doubled = max(chain[#chain].account.recent_output or 0, ASSUMED_OUTPUT) * 2 ^ min(endings, 32)
  return spend_of(request, request.likely, request.is_strict and cap or min(doubled, cap)), endings
end

