-- Whether an attempt fits: src/budget/decide.rs, which says why. It is repeated here so that a
-- reservation takes one round trip however many nodes want the same account.
--
-- A denial is a list of its level, limit, ceiling, amount spent and wait.

local FLOOR, MINIMUM, NO_ROOM, UNBOUNDED = 2048, 16, -1, math.huge
local DENIAL_LEVEL, DENIAL_LIMIT, DENIAL_WAIT = 1, 2, 5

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

local function cost(request, output)
  return min(MAX_AMOUNT, ceil((request.input * request.input_rate + output * request.output_rate) / 1e6))
end

-- The least room that any ceiling leaves, and that ceiling.
local function tightest(chain, request, counts_held)
  local least, denial
  local function consider(at, limit, ceiling, spent, input)
    if not ceiling then return end
    local left, room = max(0, ceiling - spent) - input, UNBOUNDED
    if left < 0 then
      room = NO_ROOM
    elseif limit ~= INPUT_TOKENS then
      if limit == USD then left = request.output_rate > 0 and floor(left * 1e6 / request.output_rate) or MAX_AMOUNT end
      room = floor(left / max(request.choices, 1))
    end
    if not least or room < least then least, denial = room, { at - 1, limit, ceiling, spent, -1 } end
  end
  for at, level in ipairs(chain) do
    local used, held, limits = level.account.used, counts_held and level.account.held or zero_spend(), level.limits
    local input, output = used[INPUT] + held[INPUT], used[OUTPUT] + held[OUTPUT]
    consider(at, TOKENS, limits.tokens, input + output, request.input)
    consider(at, INPUT_TOKENS, limits.input, input, request.input)
    consider(at, OUTPUT_TOKENS, limits.output, output, 0)
    consider(at, USD, limits.usd, used[NANOS] + held[NANOS], cost(request, 0))
  end
  return least, denial
end

local function throttle(chain, request)
  for at, level in ipairs(chain) do
    local denial
    local function consider(limit, rate, refilled_at, amount)
      local wait = rate and max(0, (refilled_at or 0) - now * 1000) + min(refill_time(amount, rate), MINUTE) - MINUTE or 0
      if wait > 0 and wait >= (denial and denial[DENIAL_WAIT] or 0) then denial = { at - 1, limit, rate, 0, wait } end
    end
    consider(RPM, level.limits.rpm, level.account.requests, 1)
    consider(TPM, level.limits.tpm, level.account.tokens, request.input)
    if denial then return denial end
  end
end

-- Returns the output cap, or else a denial, or else the level to wait at.
local function fit(chain, request)
  local denial = stop(chain, request)
  if denial then return nil, denial end

  local cap
  local free, ceiling = tightest(chain, request, true)
  local least = min(request.output, FLOOR)
  if free and free < least then
    local at_best, denied_by = tightest(chain, request, false)
    if at_best < min(request.output, MINIMUM) then return nil, denied_by end
    if at_best ~= free then return nil, nil, ceiling[DENIAL_LEVEL] end
    cap = free
  elseif free and free ~= UNBOUNDED then
    cap = max(least, min(floor(free / 2), request.output))
  end

  denial = request.opens and throttle(chain, request)
  if denial then return nil, denial end
  return cap
end

local function tool_access(chain)
  local narrowest = 0
  for _, level in ipairs(chain) do
    local number, limits = iterations(level.account) + 1, level.limits
    if limits.final_answer and limits.iterations and number >= limits.iterations then return 2 end
    if limits.read_only_from and number >= limits.read_only_from then narrowest = 1 end
  end
  return narrowest
end

