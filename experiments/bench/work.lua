-- Calls, a sort, and strings.
local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

local numbers, words = {}, {}
for i = 1, 100000 do numbers[i] = i * 7919 % 100003 end
table.sort(numbers)
for i = 1, 50000 do words[i] = ("%d:%x"):format(i, numbers[i]) end
print(fibonacci(29), select(2, table.concat(words, " "):gsub("%d+:a", "")))
