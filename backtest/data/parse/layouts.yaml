# What each of our columns is called in other people's files, best first. Names are compared in lower case,
# without spaces, punctuation, accented letters or anything in brackets.
names:
  time: [timemsc, unix, unixtimestamp, unixtime, opentime, time, timestamp, datetime, gmttime, localtime,
         timeutc, utctime, datetimeutc, timestamputc, utc, etcutc, timeopen, starttime, tsevent, epoch, ts, t,
         hora, zeit, uhrzeit, heure]
  date: [date, tradedate, dateutc, dtyyyymmdd, data, datum, fecha]
  symbol: [symbol, ticker, pair, instrument, ativo]
  open: [open, openprice, o, mido, abertura, apertura, Eröffnung, Eröffn, ouverture, otwarcie]
  high: [high, highprice, h, midh, Máximo, Máxima, maximo, hoch, plushaut, Najwyższy, najwyzszy]
  low: [low, lowprice, l, midl, Mínimo, Mínima, minimo, tief, plusbas, Najniższy, najnizszy]
  close: [close, closeprice, closelast, c, midc, fechamento, cierre, Último, schluss, zuletzt, dernier,
          Zamknięcie, zamkniecie, last, price]
  adj_close: [adjclose, adjustedclose, closeadj]
  volume: [volume, tickvol, tickvolume, tickqty, vol, v, volumen, wolumen, totaltradedquantity, sharestraded]
  spread: [spread]
  bid: [bid, bidprice]
  ask: [ask, askprice, offer]
  trade_price: [tradeprice]
  bid_open: [bidopen, openbid, bido]
  bid_high: [bidhigh, highbid, bidh]
  bid_low: [bidlow, lowbid, bidl]
  bid_close: [bidclose, closebid, bidc]
  ask_open: [askopen, openask, asko]
  ask_high: [askhigh, highask, askh]
  ask_low: [asklow, lowask, askl]
  ask_close: [askclose, closeask, askc]
ignored: [ignore, unnamed0, closetime]
# A table with no other prices holds trades if it has one of each of these.
trades:
  price: [tradeprice, price, last]
  size: [size, qty, quantity, amount, volume, vol]

# A layout applies when all of its tests pass. Where several give the same setting, the first wins.
#   file    a pattern in the file's name
#   header  a pattern in the header, joined by commas
#   row     a pattern in the first row of a file without a header, joined by semicolons
#   shape   the whole of that row, a letter for each cell: (d)ate, (c)lock, (s)tamp of both, (e)poch,
#           (n)umber, (w)ord
layouts:
  - {name: HistData, file: '^(HISTDATA_COM|DAT)_(ASCII|MT|NT|MS|XLSX)_', timezone: HistData, stamp: open}
  - {name: NinjaTrader, file: '\.(Last|Bid|Ask)\.txt$', timezone: UTC, stamp: close}
  - {name: NinjaTrader ticks, row: '^\d{8} \d{6} \d{7};', shape: snnnn, columns: [time, _, bid, ask, volume]}
  - {name: NinjaTrader, row: '^\d{8} \d{6};.*;[1-9]\d*$', shape: snnnnn, stamp: close}
  - {name: MetaTrader, header: '<tickvol>|tick_volume|time_msc|<flags>', spread_unit: points, local_epoch: true,
     daily_timezone: NY+7}
  - {row: '^\d{4}\.\d\d\.\d\d\b', daily_timezone: NY+7} # MetaTrader's dates, in a file without a header
  - {name: Dukascopy, file: 'Candlestick|\.bi5$|-(bid|ask)-\d{4}-', fills_weekends: true}
  - {name: Dukascopy, header: '^(gmt|local) time,', fills_weekends: true}
  - {name: ask prices, file: '(?<![a-z])ask(?![a-z])', side: ask}

  - {name: Binance trades, row: ';(true|false)$', shape: '[nde]n{4}ww?', columns: [_, trade_price, volume, _, time]}
  - {name: Binance trades, row: ';(true|false)$', shape: '[nde]n{5}ww?',
     columns: [_, trade_price, volume, _, _, time]}
  - {name: Binance, shape: 'en{11}',
     columns: [time, open, high, low, close, volume, _, quote_volume, count, taker_buy_volume,
               taker_buy_quote_volume]}
  - {name: MetaTrader, shape: dcnnnnnnn, columns: [date, time, open, high, low, close, volume, _, spread],
     spread_unit: points}
  - {name: bars, shape: dcnnnn+, columns: [date, time, open, high, low, close, volume]}
  - {name: bars, shape: '[dse]nnnn+', columns: [time, open, high, low, close, volume]}
  - {name: MetaStock, shape: wdcnnnn+, columns: [symbol, date, time, open, high, low, close, volume]}
  - {name: MetaStock, shape: 'w[dse]nnnn+', columns: [symbol, time, open, high, low, close, volume]}
  # Quotes or trades, which the numbers tell apart.
  - {name: ticks, shape: '[se]nnn?', columns: [time, bid, ask, volume]}
  - {name: ticks, shape: 'dcnnn?', columns: [date, time, bid, ask, volume]}
  - {name: TrueFX, shape: wsnn, columns: [symbol, time, bid, ask], timezone: UTC}
