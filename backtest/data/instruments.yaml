# Typical terms of a retail account in 2024. A symbol's terms go over those of its kind.
# `also` lists its other names. Bars that are over ten times off its usual `price` may be something else's.
kinds:
  pair: {contract: 100000, spread: 20, swap_long: -6, swap_short: -6, margin_at: entry}
  metal:
    {currency: USD, point: 0.01, contract: 100, spread_percent: 0.03, swap_long_percent: -7, swap_short_percent: 0,
     margin_at: entry}
  index:
    {currency: USD, point: 0.01, contract: 1, max_lots: 10000, spread_percent: 0.015,
     swap_long_percent: -7, swap_short_percent: -1, triple_swap: Fri, margin_at: entry}
  energy:
    {currency: USD, point: 0.001, contract: 1000, spread_percent: 0.05,
     swap_long_percent: -7, swap_short_percent: -7, triple_swap: Fri, margin_at: entry}
  future: {currency: USD, min_lots: 1, lot_step: 1, max_lots: 1000, margin_rate: 0.03, commission: 2.5, margin_at: entry}
  coin:
    {calendar: crypto, currency: USD, contract: 1, max_lots: 1000000000000, margin_rate: 0.2, spread_percent: 0.2,
     swap_long_percent: -20, swap_short_percent: -6, triple_swap: Fri}
  stock:
    {calendar: stocks, currency: USD, point: 0.01, contract: 1, max_lots: 1000000, margin_rate: 0.2, margin_at: market,
     spread_percent: 0.02, commission_percent: 0.02, interest_percent: 7, swap_short_percent: -1, triple_swap: Fri}

symbols:
  pair:
    EURUSD: {spread: 12, swap_long: -7, swap_short: 2}
    GBPUSD: {spread: 15, swap_long: -3, swap_short: -2}
    USDJPY: {spread: 15, swap_long: 12, swap_short: -30}
    SYNTH: {base: SYN, currency: USD, point: 0.00001, spread: 12, swap_long: -7, swap_short: 2}
  metal:
    XAUUSD: {spread: 25, swap_long: -45, swap_short: 20, price: 1500, also: GOLD XAU}
    XAGUSD: {point: 0.001, contract: 5000, spread: 30, swap_long: -5, swap_short: 2, price: 20, also: SILVER XAG}
    XPTUSD: {spread_percent: 0.3, price: 1000, also: PLATINUM XPT}
    XPDUSD: {spread_percent: 0.5, price: 1000, also: PALLADIUM XPD}
  index:
    US500: {price: 1500, also: SPX SPX500 SP500 GSPC USA500 USSPX500}
    US100: {price: 5000, also: NAS100 USTEC USTECH USTECH100 USATECH NDX NDX100 NQ100 NASDAQ100 USA100}
    US30: {spread_percent: 0.008, price: 10000, also: DJ30 DJI DJI30 DJIA DOW DOW30 WS30 USA30}
    US2000: {spread_percent: 0.03, price: 1000, also: RUT RUSSELL2000 USSC2000}
    DE40: {currency: EUR, spread_percent: 0.01, price: 8000, also: DAX DAX30 DAX40 DE30 GER30 GER40 GDAXI DEU}
    UK100: {currency: GBP, price: 6000, also: FTSE FTSE100 GBR}
    FR40: {currency: EUR, price: 5000, also: CAC CAC40 F40 FRA40 FCHI}
    EU50: {currency: EUR, spread_percent: 0.03, price: 3500, also: STOXX50 STOXX50E EUSTX50 SX5E}
    ES35: {currency: EUR, spread_percent: 0.05, price: 9000, also: IBEX IBEX35 SPA35 ESP35}
    CH20: {currency: CHF, spread_percent: 0.03, price: 8000, also: SMI SMI20 SWI20}
    JP225: {currency: JPY, spread_percent: 0.02, price: 20000, also: JPN225 N225 NI225 NIKKEI NIKKEI225}
    HK50: {currency: HKD, spread_percent: 0.04, price: 20000, also: HSI HK33 HKG33}
    AUS200: {currency: AUD, spread_percent: 0.02, price: 5000, also: AU200 ASX200 AXJO}
  energy:
    USOIL: {price: 50, also: XTIUSD WTI WTIUSD WTICOUSD USOUSD CRUDE OIL SPOTCRUDE}
    UKOIL: {price: 50, also: XBRUSD BRENT BCOUSD UKOUSD SPOTBRENT}
    NATGAS: {contract: 10000, spread_percent: 0.3, price: 4, also: XNGUSD NGAS}
  future:
    ES: {point: 0.01, tick_size: 0.25, contract: 50, spread: 25, price: 3000}
    MES: {point: 0.01, tick_size: 0.25, contract: 5, spread: 25, commission: 0.7, price: 3000}
    NQ: {point: 0.01, tick_size: 0.25, contract: 20, spread: 50, price: 7000}
    MNQ: {point: 0.01, tick_size: 0.25, contract: 2, spread: 50, commission: 0.7, price: 7000}
    YM: {point: 1, contract: 5, spread: 2, price: 20000}
    MYM: {point: 1, contract: 0.5, spread: 2, commission: 0.7, price: 20000}
    RTY: {point: 0.1, contract: 50, spread: 2, price: 1500}
    M2K: {point: 0.1, contract: 5, spread: 2, commission: 0.7}
    FDAX: {currency: EUR, point: 0.1, tick_size: 1, contract: 25, spread: 20, price: 8000}
    FDXM: {currency: EUR, point: 0.1, tick_size: 1, contract: 5, spread: 20, commission: 1, price: 8000}
    FESX: {currency: EUR, point: 1, contract: 10, spread: 1, price: 3500}
    CL: {point: 0.01, contract: 1000, spread: 1, margin_rate: 0.05, price: 50}
    MCL: {point: 0.01, contract: 100, spread: 2, margin_rate: 0.05, commission: 1, price: 50}
    NG: {point: 0.001, contract: 10000, spread: 2, margin_rate: 0.1, price: 4}
    GC: {point: 0.1, contract: 100, spread: 2, price: 1500}
    MGC: {point: 0.1, contract: 10, spread: 2, commission: 1, price: 1500}
    SI: {point: 0.001, tick_size: 0.005, contract: 5000, spread: 5, margin_rate: 0.05, price: 20}
    HG: {point: 0.0001, tick_size: 0.0005, contract: 25000, spread: 5, price: 3}
    ZB: {point: 0.00001, tick_size: 0.03125, contract: 1000, spread: 3125, price: 120}
    ZN: {point: 0.000001, tick_size: 0.015625, contract: 1000, spread: 15625, price: 120}
    ZC: {point: 0.01, tick_size: 0.25, contract: 50, spread: 25, price: 400}
    ZS: {point: 0.01, tick_size: 0.25, contract: 50, spread: 25, price: 1000}
    ZW: {point: 0.01, tick_size: 0.25, contract: 50, spread: 25, price: 500}
    6A: {point: 0.00001, tick_size: 0.00005, contract: 100000, spread: 5}
    6B: {point: 0.0001, contract: 62500, spread: 1}
    6C: {point: 0.00001, tick_size: 0.00005, contract: 100000, spread: 5}
    6E: {point: 0.00001, tick_size: 0.00005, contract: 125000, spread: 5}
    6J: {point: 0.0000001, tick_size: 0.0000005, contract: 12500000, spread: 5}
  coin:
    BTCUSD: {point: 0.01, spread_percent: 0.04, also: XBT XBTUSD BITCOIN}
    ETHUSD: {point: 0.01, spread_percent: 0.08, also: ETHEREUM}

# Currencies that cost more to trade. In percent: the spread, and a year's swap when short of it and when long.
exotic:
  BRL: [0.1, -9, 2]
  CNH: [0.005, -2, -4]
  CNY: [0.02, -2, -4]
  CZK: [0.05, -3, -2]
  DKK: [0.005, -1, -3]
  HKD: [0.003, -1.5, -1.5]
  HUF: [0.07, -5, -1]
  ILS: [0.15, -2, -3]
  INR: [0.05, -5, -1]
  KRW: [0.1, -2, -4]
  MXN: [0.04, -9, 2]
  NOK: [0.04, -2, -2]
  PLN: [0.05, -3, -1]
  RUB: [0.3, -20, 0]
  SEK: [0.04, -1, -3]
  SGD: [0.015, -1, -3]
  THB: [0.1, -2, -5]
  TRY: [0.15, -50, 10]
  ZAR: [0.06, -6, 1]
major: AUD CAD CHF EUR GBP JPY NZD USD
coins: >-
  AAVE ADA ALGO APT ARB ATOM AVAX BCH BNB BTC DASH DOGE DOT EOS ETC ETH FIL HBAR ICP LINK LTC MATIC NEAR PEPE
  SHIB SOL SUI TON TRX UNI XLM XMR XRP XTZ ZEC

# The currency of a stock, by its exchange's suffix.
exchanges:
  USD: US N O OQ NYSE NAS NASDAQ
  EUR: AS BR DE HE LS MC MI PA VI
  GBP: L UK
  AUD: AX
  BRL: SA
  CAD: TO
  CHF: SW
  CNY: SS SZ
  DKK: CO
  HKD: HK
  INR: BO NS
  JPY: JP T
  KRW: KS
  NOK: OL
  RUB: ME
  SEK: ST

# Tickers that are US stocks and funds, whatever their bars.
stocks: >-
  AAPL ABBV ABNB ABT ACN ADBE AMAT AMD AMGN AMZN ARKK AVGO AXP BA BABA BAC BKNG BLK BMY BRK.A BRK.B CAT CMCSA COIN
  COP COST CRM CSCO CVS CVX DHR DIA DIS DUK EEM EFA FDX GE GILD GLD GM GME GOOG GOOGL GS HD HON HYG IBM IEF INTC
  INTU ISRG IVV IWM JNJ JPM KO LLY LMT LOW LQD MA MCD MDT META MMM MRK MS MSFT MSTR MU NEE NFLX NKE NOW NVDA ORCL
  PEP PFE PG PLTR PM PYPL QCOM QQQ RTX SBUX SCHW SHY SLV SMH SPY SQQQ TGT TLT TMO TMUS TQQQ TSLA TSM TXN UBER UNH
  UNP UPS USO VNQ VOO VTI VZ WFC WMT XLE XLF XLK XLV XOM
# Names above that a US stock or fund has too.
shared: BTC CL DAX DOW ES ETH GOLD HG MGC NG OIL SI WTI ZS
# Names whose bars look like a US stock's, though they are none.
not_stocks: COCOA CORN CT DX DXY GF HE HO IXIC KC LE OJ RB SUGAR TNX USDX VIX VX WHEAT ZF ZL ZT
